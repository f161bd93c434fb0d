#include "bench/report/files.h"

#include <filesystem>

namespace {

const char *const NAMES[] = {"report.json", "report.csv", "report.html"};

std::string path_in(const std::string &folder, const char *name) {
    return std::filesystem::path(folder) / name;
}

/* Discarded unless it is published. */
class Draft {
public:
    Draft(std::string target, const std::string &text) : target_(std::move(target)) {
        must(lowtri_write_draft, target_.c_str(), text.c_str(), DRAFT_OF_PROCESS, &draft_);
    }
    Draft(const Draft &) = delete;
    Draft &operator=(const Draft &) = delete;
    ~Draft() {
        lowtri_discard_draft(&draft_);
    }

    void publish() const {
        must(lowtri_publish_draft, &draft_);
    }

private:
    std::string target_;
    draft draft_{};
};

} // namespace

void prepare_folder(const std::string &folder) {
    for (const char *name : NAMES) {
        const std::string target = path_in(folder, name);
        must(lowtri_make_parents, target.c_str());
        must(lowtri_check_writable, target.c_str(), DRAFT_OF_PROCESS);
    }
}

/* All three are written before any is published, so that a full disk spares the last report. */
void write_files(const Report &report, const std::string &folder) {
    const int readable = JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED;
    const Draft drafts[] = {
        {path_in(folder, NAMES[0]), to_text(json_of(report), readable) + "\n"},
        {path_in(folder, NAMES[1]), csv_of(report)},
        {path_in(folder, NAMES[2]), page_of(report)},
    };
    for (const Draft &draft : drafts) draft.publish();
}
