#include "bench/report/files.h"

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>

#include <unistd.h>

namespace fs = std::filesystem;

namespace {

const char *const NAMES[] = {"report.json", "report.csv", "report.html"};

[[noreturn]] void cannot_write(const fs::path &path, const std::string &cause) {
    throw std::runtime_error("cannot write " + path.string() + ": " + cause);
}

/* Written beside its target and then renamed, so that a full disk spares the last report. */
class Draft {
public:
    Draft(const fs::path &target, const std::string &text)
        : target_(target), path_(target.string() + "." + std::to_string(getpid())) {
        std::ofstream file(path_, std::ios::binary);
        file << text;
        file.close();
        if (file) return;
        const std::string cause = std::strerror(errno);
        unlink(path_.c_str());
        cannot_write(target_, cause);
    }
    Draft(const Draft &) = delete;
    Draft &operator=(const Draft &) = delete;
    ~Draft() {
        unlink(path_.c_str());
    }

    void publish() const {
        if (rename(path_.c_str(), target_.c_str()) != 0)
            cannot_write(target_, std::strerror(errno));
    }

private:
    fs::path target_, path_;
};

} // namespace

void prepare_folder(const std::string &folder) {
    std::error_code failure;
    fs::create_directories(folder, failure);
    if (failure) cannot_write(folder, failure.message());
    for (const char *name : NAMES) {
        const fs::path target = fs::path(folder) / name;
        if (fs::is_directory(target, failure)) cannot_write(target, std::strerror(EISDIR));
        const Draft trial(target, "\n");
    }
}

void write_files(const Report &report, const std::string &folder) {
    const int readable = JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED;
    const Draft drafts[] = {
        {fs::path(folder) / NAMES[0], to_text(json_of(report), readable) + "\n"},
        {fs::path(folder) / NAMES[1], csv_of(report)},
        {fs::path(folder) / NAMES[2], page_of(report)},
    };
    for (const Draft &draft : drafts) draft.publish();
}
