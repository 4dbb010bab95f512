// The text that tutti-bert prints.
#pragma once

#include <string>

#include "bert/model/plan.hpp"
#include "bert/options.hpp"
#include "bert/timing.hpp"

namespace tutti::bert {

std::string format_heading(const Options& options, const Config& config, const Batch& batch, int ranks);
std::string format_gemms(const Plan& plan, const Blas& blas);
/// A line for each slow GEMM.
std::string format_warnings(const Plan& plan, const Blas& blas, int rank);
std::string format_timing(const Timing& timing, const Batch& batch);

}  // namespace tutti::bert
