/* The report as text, for the terminal and the page alike. */
#pragma once

#include "bench/report/report.h"

using Row = std::vector<std::string>;

struct Table {
    std::string topic; /* where it goes on the page */
    std::string title;
    Row header;
    std::vector<Row> rows;
};

std::vector<Table> tables_of(const Report &report);

/* Pairs of a label and a value: the machine, version, profile and command. */
std::vector<Row> facts_of(const Report &report);

std::string speedup_text(const Speedup &speedup);
std::string share_text(const Contender &contender); /* of the limit */
std::string call_text(const Experiment &experiment);

void print_table(const Table &table);
void print_tables(const Report &report);
