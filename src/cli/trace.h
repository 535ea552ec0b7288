// Reports a timeline against the roofline: as a file for Perfetto, and as a table.
#pragma once

#include <span>
#include <string>

#include "cli/timeline.h"

namespace castiron::cli {

/// What the device can do at most. Zero is unknown, and bounds nothing.
struct Roofline {
  double gigabytes_per_second = 0;
  double teraflops = 0;
};

/// `given`, with what it leaves unknown filled in if the target is one that has been measured.
Roofline roofline_for(const Target& target, Roofline given);

/// In the Trace Event format.
std::string trace_json(std::span<const TimedStep> steps, const Program& program, const Roofline& roofline);

/// A line for each kernel, the one that loses most time to its floor first.
std::string trace_table(std::span<const TimedStep> steps, const Program& program, const Roofline& roofline);

}  // namespace castiron::cli
