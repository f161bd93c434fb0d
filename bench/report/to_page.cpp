#include "bench/report/answer.h"
#include "bench/report/files.h"

/* The build makes these from page/ and Chart.js. The data goes between them. */
extern const char *const PAGE_BEFORE_DATA, *const PAGE_AFTER_DATA;

namespace {

Json rows_json(const std::vector<Row> &rows) {
    return array(rows, [](const Row &row) { return array(row); });
}

Json table_json(const Table &table) {
    return object({{"topic", table.topic},
                   {"title", table.title},
                   {"header", array(table.header)},
                   {"rows", rows_json(table.rows)}});
}

Json picture_json(const Picture &picture) {
    const auto tile_json = [](const computed_tile &tile) {
        return array<int64_t>({tile.first_row, tile.row_count, tile.first_key, tile.key_count,
                               tile.allowed_pairs, tile.computed_pairs});
    };
    return object({{"mask", picture.mask.description()},
                   {"tokens", picture.tokens},
                   {"group", picture.group},
                   {"visible_pairs", picture.counts.allowed_pairs},
                   {"hidden_pairs", picture.counts.forbidden_pairs},
                   {"computed_pairs", picture.counts.computed_pairs},
                   {"tiles", array(picture.tiles, tile_json)}});
}

} // namespace

std::string page_of(const Report &report) {
    const Json data = object({{"report", json_of(report)},
                              {"setting", report.setting()},
                              {"masks", table_json(mask_summary(report))},
                              {"facts", rows_json(facts_of(report))},
                              {"tables", array(tables_of(report), table_json)},
                              {"pictures", array(report.pictures(), picture_json)}});
    std::string page = PAGE_BEFORE_DATA;
    /* With no "<" in it, no text can close the script element that holds it. */
    for (const char c : to_text(data)) page += c == '<' ? "\\u003c" : std::string(1, c);
    return page + PAGE_AFTER_DATA;
}
