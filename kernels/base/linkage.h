/* Most files of the kernels are compiled once for each folder of vector operations, and those that
 * use dot products once for each tier. A declaration that ends in PER_SIMD(name) or PER_TIER(name)
 * is linked as lowtri_FOLDER_name or lowtri_TIER_name, so the copies do not clash. */
#ifndef LOWTRI_KERNELS_BASE_LINKAGE_H
#define LOWTRI_KERNELS_BASE_LINKAGE_H

#define QUOTED(text) #text
#define EXPANDED_AND_QUOTED(macro) QUOTED(macro)
#define LINKED_AS(owner, name) \
    __asm__(EXPANDED_AND_QUOTED(__USER_LABEL_PREFIX__) "lowtri_" owner "_" name)

#define PER_SIMD(name) LINKED_AS(SIMD_NAME, #name)
#define PER_TIER(name) LINKED_AS(TIER_NAME, #name)

#endif
