/* Every file of the kernels is compiled once for each tier. A declaration that ends in
 * PER_TIER(name) is linked as lowtri_TIER_name, so the copies do not clash. */
#ifndef LOWTRI_KERNELS_BASE_LINKAGE_H
#define LOWTRI_KERNELS_BASE_LINKAGE_H

#define QUOTED(text) #text
#define EXPANDED_AND_QUOTED(macro) QUOTED(macro)
#define PER_TIER(name) \
    __asm__(EXPANDED_AND_QUOTED(__USER_LABEL_PREFIX__) "lowtri_" TIER_NAME "_" #name)

#endif
