/* Guesses at how long work will take, made before any of it is done, so that what cannot fit a
 * budget is never begun. Each takes the same few steps however large the shape is. */
#ifndef LOWTRI_MEASURE_TIMING_FORECAST_H
#define LOWTRI_MEASURE_TIMING_FORECAST_H

#include "measure/shapes/shape.h"

/* One call, on threads whose probed peak is `peak_flops`. */
double lowtri_forecast_call(const struct shape *shape, double peak_flops);

/* lowtri_workload_create, and the part of it that draws the inputs. */
double lowtri_forecast_workload(const struct shape *shape);
double lowtri_forecast_drawing(const struct shape *shape);

/* What lowtri_check_call takes beside its call. */
double lowtri_forecast_check(const struct shape *shape);

/* One plain read of that much memory. */
double lowtri_forecast_read(double bytes);

#endif
