// The parts of C++20 that the kernels use. A compiler that fails on this file is too old for them.
#include <algorithm>
#include <span>

int main() {
  int values[] = {1, 0};
  std::ranges::sort(values);
  return []<class T>(std::span<T> sorted) { return sorted[0]; }(std::span<int>(values));
}
