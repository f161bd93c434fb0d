#pragma once

#include <string>

/* Prints what changed between two report.json files. True if anything got slower. */
bool compare_reports(const std::string &old_path, const std::string &new_path, double tolerance);
