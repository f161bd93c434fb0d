executable('lowtri-tuning-bench', 'main.c', 'pool_rows.c', 'scaling_model.c', 'tuner_rows.c', dependencies: tuner_dep)
