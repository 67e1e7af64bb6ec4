// A small made-up model, run through every kernel. Sets that agree on its digest agree on the arithmetic.
#pragma once

#include "kernel_set.h"

namespace baton {

// Runs `tokens` tokens in chunks of 1, 2, ... `longest` rows, over and over. Every other chunk is cut into
// spans that share their pages. Neither may matter. Only products depend on the format, so the whole model
// runs in one float format and one integer format, and the others run a product alone.
uint64_t self_check_digest(const KernelSet& kernels, Format format, int threads, int tokens, int longest);

}  // namespace baton
