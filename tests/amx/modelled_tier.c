#include "tests/amx/modelled_tier.h"

#include "dispatch/api/context.h"

#if defined(__x86_64__)
extern const struct qk_engine lowtri_model_avx2_amx_qk, lowtri_model_avx512_amx_qk;
extern const struct pv_engine lowtri_model_avx2_amx_pv, lowtri_model_avx512_amx_pv;

bool use_modelled_tiles(lowtri_context *context) {
    static struct kernel_set modelled;
    struct profile_user *user = &((struct chooser *)lowtri_context_chooser(context))->index.user;
    if (user->kernels->lanes < 8) return false;
    if (!modelled.name) {
        const bool is_wide = user->kernels->lanes == 16;
        modelled = *user->kernels;
        struct engine *engines = modelled.prefill_engines;
        engines[ENGINE_BF16] =
            (struct engine){is_wide ? &lowtri_model_avx512_amx_qk : &lowtri_model_avx2_amx_qk,
                            is_wide ? &lowtri_model_avx512_amx_pv : &lowtri_model_avx2_amx_pv,
                            engines[ENGINE_F32].backward};
        if (engines[ENGINE_INT8].qk) engines[ENGINE_INT8].pv = engines[ENGINE_BF16].pv;
    }
    user->kernels = user->bf16_kernels = &modelled;
    return true;
}
#else
bool use_modelled_tiles(UNUSED lowtri_context *context) {
    return false;
}
#endif
