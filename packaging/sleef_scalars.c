/* The functions that lowtri and its tests take from SLEEF, compiled from its source into a static
 * library, which no distribution ships. Build it once with IN_DOUBLES and once without. */
#include "misc.h"

/* The compiler then drops SLEEF's hundreds of other functions. */
#undef EXPORT
#define EXPORT static inline
#define ENABLE_PUREC_SCALAR

#ifdef IN_DOUBLES
#include "sleefsimddp.c"

double Sleef_expd1_u10purec(double x) {
    return xexp(x);
}

double Sleef_tanhd1_u10purec(double x) {
    return xtanh(x);
}

#else
#include "sleefsimdsp.c"

float Sleef_expf1_u10purec(float x) {
    return xexpf(x);
}

float Sleef_logf1_u10purec(float x) {
    return xlogf_u1(x);
}
#endif
