/* The environment, and the folders that profiles are kept in. */
#ifndef LOWTRI_DISPATCH_OS_ENVIRONMENT_H
#define LOWTRI_DISPATCH_OS_ENVIRONMENT_H

#include "dispatch/os/files.h"

/* NULL if it is unset or empty, or if the process has privileges that its user lacks. The text
 * lasts until the thread's next call to a function of this header. */
const char *lowtri_environment(const char *variable);

/* lowtri's folder in the user's cache. False when the user has none. */
bool lowtri_user_cache_folder(char folder[MAX_PATH_BYTES]);

/* The folder that all users share. */
void lowtri_system_folder(char folder[MAX_PATH_BYTES]);

#endif
