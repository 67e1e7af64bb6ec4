// digests THREADS TOKENS LONGEST: prints "set format digest" for each kernel set and weight format.

#include <cinttypes>
#include <cstdio>
#include <cstdlib>

#include "engine/dispatch.h"
#include "engine/self_check.h"

int main(int count, char** words) {
  using namespace baton;
  if (count != 4) return 2;
  for (const KernelSet* set : kernel_sets()) {
    for (int format = 0; format < kFormats; ++format) {
      const uint64_t digest =
          self_check_digest(*set, Format(format), atoi(words[1]), atoi(words[2]), atoi(words[3]));
      printf("%s %d %" PRIu64 "\n", set->name, format, digest);
    }
  }
}
