/* checkasm TIER [PART_OF_A_NAME]: checks each vector operation and micro-kernel of a tier against
 * the portable one. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "kernels/contract/float_mode.h"
#include "measure/shapes/random.h"
#include "tests/kernels/tiers.h"
#include "tests/oracle/formats.h"

enum { SEEDS = 3 };

struct side {
    const struct check *check;
    struct check_run run;
};

static void run_side(struct side *side) {
    IN_OUR_FLOAT_MODE;
    side->check->run(&side->run);
}

static float draw_float(uint64_t *state) {
    int sum = 0;
    for (int i = 0; i < 3; i++) sum += (int)random_below(state, 129) - 64;
    return (float)sum / 64;
}

static void draw_inputs(struct check_run *run, uint64_t state) {
    for (int i = 0; i < CHECK_FLOATS; i++) {
        run->a[i] = draw_float(&state);
        run->b[i] = draw_float(&state);
        run->c[i] = draw_float(&state);
        run->bytes[i] = (char)(random_below(&state, 4) ? random_below(&state, 256) : 0);
        run->out[i] = 0;
    }
    if (!leaves_out_subnormals()) return;
    for (int i = 0; i < CHECK_FLOATS; i += 2) /* as f16, which a check may cut to under 2 */
        if ((run->bytes[i + 1] & 0x3c) == 0) run->bytes[i] = run->bytes[i + 1] = 0;
}

/* The index of the first output that differs, or -1. A model that writes nothing proves nothing. */
static int first_difference(const struct side *tier, const struct side *model) {
    float largest = 0;
    for (int i = 0; i < CHECK_FLOATS; i++) largest = fmaxf(largest, fabsf(model->run.out[i]));
    for (int i = 0; i < CHECK_FLOATS; i++) {
        const float error = fabsf(tier->run.out[i] - model->run.out[i]);
        if (largest == 0 || !(error <= tier->check->tolerance * largest)) return i;
    }
    return -1;
}

static bool agrees(const struct check *check, const struct check *portable, lowtri_type type) {
    static struct side tier, model;
    while (strcmp(portable->name, check->model ? check->model : check->name) != 0) portable++;
    tier.check = check;
    model.check = portable;
    printf("%-22s %-5s", check->name, check->types ? format_of(type).name : "");
    for (int seed = 0; seed < SEEDS; seed++) {
        draw_inputs(&model.run, seed);
        model.run.type = type;
        tier.run = model.run;
        run_side(&model);
        run_side(&tier);
        const int at = first_difference(&tier, &model);
        if (at < 0) continue;
        printf(" FAILED: output %d is %.9g, not %.9g\n", at, tier.run.out[at], model.run.out[at]);
        return false;
    }
    printf(" ok\n");
    return true;
}

int main(int argc, char **argv) {
    const struct kernel_set *kernels = NULL;
    lowtri_error error = {"usage: checkasm TIER [PART_OF_A_NAME]"};
    const lowtri_status status =
        argc > 1 ? lowtri_find_kernels(argv[1], "TIER", &kernels, &error) : LOWTRI_INVALID_ARGUMENT;
    if (status != LOWTRI_OK) {
        puts(error.message);
        return status == LOWTRI_UNSUPPORTED ? EXIT_SKIPPED : EXIT_FAILURE;
    }
    const char *part = argc > 2 ? argv[2] : "";

    const struct tier_checks *own = checks_of(kernels->name), *portable = checks_of("portable");
    const struct check *lists[][2] = {{own->vectors, portable->vectors},
                                      {own->kernels, portable->kernels}};
    int checked = 0, failed = 0;
    for (int list = 0; list < 2; list++) {
        for (const struct check *check = lists[list][0]; check->name; check++) {
            for (int type = 0; type < TYPE_COUNT && strstr(check->name, part); type++) {
                if (check->types ? !(check->types >> type & 1) : type > 0) continue;
                failed += !agrees(check, lists[list][1], (lowtri_type)type);
                checked++;
            }
        }
    }
    printf("%d checked, %d failed\n", checked, failed);
    return checked == 0 || failed > 0;
}
