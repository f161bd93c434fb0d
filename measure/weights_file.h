/* A model's weights, given where a JSON file was wanted. */
#ifndef LOWTRI_MEASURE_WEIGHTS_FILE_H
#define LOWTRI_MEASURE_WEIGHTS_FILE_H

/* What the file is, such as "a GGUF file", or NULL if it is no known format of weights. */
const char *lowtri_weights_format(const char *path);

#endif
