// Rounds weights into GGUF's blocks, for --quant q4k, q5k and q6k. The bytes are the same on every CPU.
#pragma once

#include <span>
#include <string_view>

#include "engine/engine.h"

namespace baton {

// `type` is Q4_K, Q5_K, Q6_K, Q5_0, Q5_1 or Q8_0. `values` are whole rows, and `importance` says for each of
// their inputs how much its squared error counts: above 0, and at most 2^20.
void round_blocks(Engine& engine, std::string_view type, std::span<const float> values,
                  std::span<const float> importance, std::span<uint8_t> to);

}  // namespace baton
