// Memory straight from the system: zeroed, taken only when touched, and in huge pages where it is large.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <new>

namespace baton {

class Memory {
 public:
  Memory() = default;
  Memory(const Memory&) = delete;
  ~Memory() { release(); }

  // Forgets the contents. The data starts `stagger` bytes, modulo its size, into a huge page. Of what is
  // mapped, the first `small` bytes are taken in small pages.
  void reset(size_t bytes, size_t stagger = 0, size_t small = 0) {
    constexpr size_t kHugePage = 2 << 20;
    release();
    if (bytes == 0) return;
    const size_t lead = bytes < kHugePage ? 0 : stagger % kHugePage, mapped = lead + bytes + kHugePage;
    void* at =
        mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (at == MAP_FAILED) throw std::bad_alloc();
    mapping_ = at, mapped_ = mapped, size_ = bytes;
    data_ = static_cast<uint8_t*>(at) + (-uintptr_t(at) % kHugePage) + lead;
#ifdef MADV_HUGEPAGE
    const size_t whole = (lead + bytes) / kHugePage * kHugePage;
    if (small) madvise(data_ - lead, whole < small ? whole : small, MADV_NOHUGEPAGE);
    if (whole > small) madvise(data_ - lead + small, whole - small, MADV_HUGEPAGE);
#endif
  }

  // Scratch space for `count` values. It only grows, so steps of a size already seen allocate nothing.
  template <class T>
  T* hold(size_t count) {
    if (count * sizeof(T) > size_) reset(count * sizeof(T) * 3 / 2);
    return reinterpret_cast<T*>(data_);
  }

  // Lets the system have the whole pages among some bytes that will not be used.
  static void give_back(uint8_t* at, size_t bytes) {
    const size_t page = sysconf(_SC_PAGESIZE), lead = -uintptr_t(at) % page;
    if (bytes < lead + page) return;
#ifdef MADV_HUGEPAGE
    madvise(at + lead, (bytes - lead) / page * page, MADV_NOHUGEPAGE);  // or it would join them up again
#endif
    madvise(at + lead, (bytes - lead) / page * page, MADV_DONTNEED);
  }

  uint8_t* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  void release() {
    if (mapping_) munmap(mapping_, mapped_);
    mapping_ = data_ = nullptr;
    mapped_ = size_ = 0;
  }

  void* mapping_ = nullptr;
  uint8_t* data_ = nullptr;
  size_t mapped_ = 0, size_ = 0;
};

}  // namespace baton
