// Vision towers, for Python. Each description keeps its matrices alive, and a tower keeps its descriptions.

#include "tower/tower.h"

#include "bindings/arrays.h"

namespace baton {

void bind_tower(nb::module_& m) {
  using Held = const HeldMatrix&;
  nb::class_<PatchEmbedding>(m, "PatchEmbedding")
      .def(nb::init<Held, Norm, Norm, Norm>(), nb::keep_alive<1, 2>());
  nb::class_<GridRope>(m, "GridRope").def(nb::init<std::vector<double>, bool>());
  nb::class_<TowerLayer>(m, "TowerLayer")
      .def(
          "__init__",
          [](TowerLayer* self, Held qkv, Held output, Held gate_up, Held down, ResidualPath path,
             BidirectionalShape shape, GridRope rope, std::array<Norm, 3> norms, ResidualPath mlp_path,
             Activation::Kind kind) {
            new (self) TowerLayer{path,     shape,
                                  rope,     {qkv, output, norms[0], norms[1], norms[2], {}},
                                  mlp_path, {gate_up, down, {kind}}};
          },
          nb::keep_alive<1, 2>(), nb::keep_alive<1, 3>(), nb::keep_alive<1, 4>(), nb::keep_alive<1, 5>());
  nb::class_<PatchMerger>(m, "PatchMerger")
      .def(
          "__init__",
          [](PatchMerger* self, const HeldMatrix* up, Held output, int patches, Norm norm, float pool_gain,
             Numbers shift, Numbers scale, Norm rms_norm) {
            new (self) PatchMerger{patches, norm, pool_gain, shift, scale, rms_norm, {}, output};
            if (up) self->up = *up;
          },
          "up"_a.none(), "output"_a, "patches"_a, "norm"_a, "pool_gain"_a, "shift"_a, "scale"_a, "rms_norm"_a,
          nb::keep_alive<1, 2>(), nb::keep_alive<1, 3>());

  nb::class_<TileState>(m, "TileState").def(nb::init<const Tower&, int>(), nb::keep_alive<1, 2>());
  nb::class_<Tower>(m, "Tower")
      .def(nb::init<Engine&, PatchEmbedding, std::vector<TowerLayer>, PatchMerger>(), nb::keep_alive<1, 2>(),
           nb::keep_alive<1, 3>(), nb::keep_alive<1, 4>(), nb::keep_alive<1, 5>())
      .def(
          "embed",
          [](Tower& tower, TileState& tile, int first, const Array<const float>& values,
             const Array<const float>& entries) { tower.embed(tile, first, view(values), view(entries)); },
          Unlocked())
      .def(
          "project",
          [](Tower& tower, TileState& tile, int layer, int first, const Array<const int32_t>& places) {
            tower.project(tile, layer, first, view(places));
          },
          Unlocked())
      .def("finish", &Tower::finish, Unlocked())
      .def(
          "merge",
          [](Tower& tower, TileState& tile, int first, const Array<float>& out) {
            tower.merge(tile, first, view(out));
          },
          "tile"_a, "first"_a, "out"_a.noconvert(), Unlocked());
}

}  // namespace baton
