/* Most files of the kernels are compiled once for each folder of vector operations, those that use
 * dot products once for each tier that does not borrow them, and a few for every tier. A
 * declaration that ends in one of these macros is linked as lowtri_OWNER_name, so the copies do not
 * clash. */
#ifndef LOWTRI_KERNELS_BASE_LINKAGE_H
#define LOWTRI_KERNELS_BASE_LINKAGE_H

#define QUOTED(text) #text
#define EXPANDED_AND_QUOTED(macro) QUOTED(macro)
#define LINKED_AS(owner, name) \
    __asm__(EXPANDED_AND_QUOTED(__USER_LABEL_PREFIX__) "lowtri_" owner "_" name)

#define PER_SIMD(name) LINKED_AS(SIMD_NAME, #name)
#define PER_DOTS(name) LINKED_AS(DOTS_NAME, #name)
#define PER_TIER(name) LINKED_AS(TIER_NAME, #name)

#endif
