// BERT's encoder from its definition, in double precision. It shares no arithmetic with tutti-bert.
#pragma once

#include <vector>

#include "bert/files/batch.hpp"
#include "bert/files/checkpoint.hpp"

namespace tutti::test {

/// A row for each token.
using States = std::vector<std::vector<double>>;

States reference_states(const bert::Checkpoint& checkpoint, const bert::Batch& batch);

}  // namespace tutti::test
