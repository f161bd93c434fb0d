/* What the library cannot say for itself, since it never prints. Sessions that are made alike share
 * one warning. */
#pragma once

#include "host/api.h"

void warn_of_rejected_profile(const lowtri_context *context, const OrtLogger *logger);
/* Saves what LOWTRI_RECORD has counted, or warns. */
void save_recording(lowtri_context *context, const OrtLogger *logger);
