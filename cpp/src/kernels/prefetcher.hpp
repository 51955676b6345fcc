// Reading a tile waits for memory, and multiplying it does not use memory. So the products of one
// tile request the next, spread evenly over their iterations: a burst of requests would stall them.
#pragma once

#include <algorithm>
#include <vector>

#include "filterl2/matrix_view.hpp"
#include "kernels/simd.hpp"

namespace filterl2 {

inline constexpr Index kLineBytes = 64;

/// The state that a kernel copies into registers.
struct PrefetchCursor {
  const ByteRange* range = nullptr;  // the last one is empty
  ByteRange rest{};
  Index step = 0;
  Index iteration_count = 0;

  EIGEN_ALWAYS_INLINE void advance() {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may be past its array
    simd::prefetch(reinterpret_cast<const std::byte*>(rest.begin));
    rest.begin += step;
    if (rest.begin <= rest.end) [[likely]]
      return;
    rest = *++range;
    if (rest.begin == rest.end) step = 0;
  }
};

class Prefetcher {
 public:
  /// Requests these cells over as many iterations as there were since the last call.
  void start(const MatrixView& view, RowRange rows, Index column, Index width) {
    ranges_.clear();
    if (rows.count > 0 && width > 0) view.append_ranges(rows, column, width, ranges_);
    Index byte_count = 0;
    for (const ByteRange& range : ranges_)
      byte_count += static_cast<Index>(range.end - range.begin);
    const auto self = reinterpret_cast<std::uintptr_t>(this);
    ranges_.push_back({self, self});
    const Index step = ceil_div(byte_count, std::max<Index>(cursor_.iteration_count, 1));
    cursor_ = {ranges_.data(), ranges_.front(), std::min(step, kLineBytes)};
  }

  /// Null until the first `start`.
  PrefetchCursor* get_cursor() { return ranges_.empty() ? nullptr : &cursor_; }

 private:
  std::vector<ByteRange> ranges_;
  PrefetchCursor cursor_;
};

/// Less than this may be in the cache already.
inline constexpr Index kMinPrefetchedValueCount = Index{1} << 21;

}  // namespace filterl2
