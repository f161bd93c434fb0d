/* The AMX tier on its model, for any x86 CPU with AVX2. */
#ifndef LOWTRI_TESTS_AMX_MODELLED_TIER_H
#define LOWTRI_TESTS_AMX_MODELLED_TIER_H

#include <stdbool.h>

#include "lowtri.h"

#define MODELLED_ISA "amx-model"

/* Gives a context's vector tier the engines of amx.c, built for its vectors. False if it has none.
 */
bool use_modelled_tiles(lowtri_context *context);

#endif
