/* The part of the ABI that no symbol shows. It compiles as C and as C++, with the header first. */
#include <lowtri.h>

#include <assert.h>

static_assert(LOWTRI_F32 == 0 && LOWTRI_F16 == 1 && LOWTRI_BF16 == 2 && LOWTRI_Q8_0 == 3 &&
                  LOWTRI_Q4_0 == 4 && LOWTRI_FP8 == 5 && LOWTRI_BOOL == 6 && LOWTRI_Q4_1 == 7 &&
                  LOWTRI_Q5_0 == 8 && LOWTRI_Q5_1 == 9 && LOWTRI_IQ4_NL == 10,
              "a type was renumbered");
static_assert(LOWTRI_LAYOUT_UNSET == 0 && LOWTRI_TOKEN_MAJOR == 1 && LOWTRI_STRIDED == 2 &&
                  LOWTRI_HEAD_MAJOR == 3,
              "a layout was renumbered");
static_assert(LOWTRI_PRECISION_DEFAULT == 0 && LOWTRI_PRECISION_FAST == 1 &&
                  LOWTRI_PRECISION_F32 == 2 && LOWTRI_PRECISION_HALF == 3,
              "a precision was renumbered");
static_assert(LOWTRI_MAX_WIDTH >= 1024 && LOWTRI_MAX_TOKENS >= 2147483647 &&
                  LOWTRI_MAX_THREADS >= 4096,
              "a limit was lowered");

/* Links only if the functions have C linkage. */
int main(void) {
    lowtri_context_destroy(NULL);
    return 0;
}
