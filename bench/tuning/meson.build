executable('lowtri-tuning-bench', 'main.c', 'pool_rows.c', 'tuner_rows.c', dependencies: tuner_dep)
