/* The execution provider of one session. */
#pragma once

#include "host/api.h"

#define PROVIDER_NAME "lowtri"

OrtStatus *create_provider(const OrtSessionOptions *options, const OrtLogger *logger, OrtEp **ep);
void release_provider(OrtEp *ep, const OrtLogger *logger);
