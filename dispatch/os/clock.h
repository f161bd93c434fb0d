/* The monotonic clock. */
#ifndef LOWTRI_DISPATCH_OS_CLOCK_H
#define LOWTRI_DISPATCH_OS_CLOCK_H

#include <stdint.h>

int64_t lowtri_nanoseconds(void);
void lowtri_sleep(double seconds);

#endif
