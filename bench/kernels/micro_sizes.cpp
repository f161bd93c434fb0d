/* Registers the micro-kernels that a tier lists, at each size. */
#include <map>
#include <vector>

#include "bench/kernels/suite.h"
#include "kernels/contract/float_mode.h"

#define DECLARE_LISTER(name, needs) extern "C" micro_lister lowtri_##name##_list_micros;
FOR_EACH_TIER(DECLARE_LISTER)

namespace {

void register_at_size(const micro &sized) {
    std::string name = std::string(sized.family) + "/" + sized.kernels->name;
    if (sized.engine_name) name += std::string("/") + sized.engine_name;
    if (sized.has_type) name += std::string("/") + format_of(sized.type).name;
    if (sized.width) name += "/width:" + std::to_string(sized.width);
    if (sized.rows) name += "/rows:" + std::to_string(sized.rows);
    name += variants_text(sized.variants, variants{}, "/", ":");
    benchmark::RegisterBenchmark(name.c_str(), [sized](benchmark::State &state) {
        IN_OUR_FLOAT_MODE;
        stopwatch watch{state, levels().l1};
        const work each = sized.run(&sized, &watch);
        set_counters(watch, each, sized.kernels, sized.engine);
    });
}

/* operands.h has room for widths up to CACHE_WIDTH. */
void register_sizes(const micro *listed) {
    const std::vector<int> widths{64, 128, 256, 576}, row_counts{1, 4, 8}, none{0};
    micro sized = *listed;
    for (const int width : listed->sizes &BY_WIDTH ? widths : none) {
        for (const int rows : listed->sizes &BY_ROWS ? row_counts : none) {
            sized.width = width;
            sized.rows = rows;
            for (int pick = 0; pick < value_count(VARIANT_REGISTER_ROWS); pick++) {
                sized.variants.picks[VARIANT_REGISTER_ROWS] = uint8_t(pick);
                const bool binds = listed->sizes & BY_REGISTER_TILE &&
                                   value_of(sized.variants, VARIANT_REGISTER_ROWS) < rows;
                if (pick == 0 || binds) register_at_size(sized);
            }
        }
    }
}

} // namespace

#define LISTER_ROW(name, needs) {#name, lowtri_##name##_list_micros},

void register_micros(const kernel_set *kernels) {
    const std::map<std::string, micro_lister *> listers{FOR_EACH_TIER(LISTER_ROW)};
    listers.at(kernels->name)(kernels, register_sizes);
}
