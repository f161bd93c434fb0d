/* report.json, report.csv and report.html. */
#pragma once

#include "bench/report/json.h"
#include "bench/report/report.h"

/* Raised only when a field changes its meaning or goes; new fields leave it alone. */
constexpr int REPORT_FORMAT = 1;

Json json_of(const Report &report);
std::string csv_of(const Report &report);
std::string page_of(const Report &report);

/* Makes the folder, and throws unless the files can be written there. */
void prepare_folder(const std::string &folder);
void write_files(const Report &report, const std::string &folder);
