// Compiled once for each instruction set; CMakeLists.txt supplies the set's name, header and flags.

#include "kernels/attention.h"
#include "kernels/attention_int8.h"
#include "kernels/bidirectional.h"
#include "kernels/latent.h"
#include "kernels/limits.h"
#include "kernels/page_choice.h"
#include "kernels/patch_attention.h"
#include "kernels/product.h"
#include "kernels/quantise.h"
#include "kernels/recurrence.h"

namespace baton {

extern const KernelSet BATON_SET;
const KernelSet BATON_SET = {
    .name = BATON_SET_NAME,
    .prepared_bytes = prepared_bytes,
    .prepare = prepare,
    .multiply = multiply,
    .is_wide = is_wide,
    .quantise = quantise,
    .rms_norm = rms_norm,
    .layer_norm = layer_norm,
    .clip = clip,
    .activate = activate,
    .sigmoids = sigmoids,
    .soft_cap = soft_cap,
    .add_scaled = add_scaled,
    .scale_clamp = scale_clamp,
    .below = below,
    .maximum = maximum,
    .exponentials = exponentials,
    .rotate = rotate,
    .store_kv = store_kv,
    .attend = attend,
    .store_kv_int8 = store_kv_int8,
    .attend_int8 = attend_int8,
    .round_query = round_query,
    .finish = finish,
    .attend_bidirectional = attend_bidirectional,
    .attend_patches = attend_patches,
    .expand_latents = expand_latents,
    .score_positions = score_positions,
    .take_highest = take_highest,
    .convolve = convolve,
    .decays = decays,
    .scan = scan,
    .store_box = store_box,
    .choose_pages = choose_pages,
    .read = read_through,
    .spin = spin,
};

}  // namespace baton
