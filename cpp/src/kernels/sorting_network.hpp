// Sorts the lanes of an array of packets independently. The comparisons do not depend on the data,
// so one instruction serves every lane and no branch is mispredicted.
//
// Batcher's bitonic sort. To merge two sorted runs, compare each value of one with its mirror image
// in the other, then values half as far apart, and so on. Every comparison moves the lesser value
// down, so the padding never moves, and blocks that hold only padding are skipped.
#pragma once

#include <bit>

#include "kernels/simd.hpp"

namespace filterl2 {

/// `count` packets, padded with inf to the next power of two. NaN gives an unspecified order.
template <class T>
struct PacketArray {
  T* keys;
  T* payloads;  // moved with the keys, unless null
  Index count;
};

/// What a block holds: unsorted values, two sorted halves, or a bitonic sequence.
enum class Stage : std::uint8_t { kSort, kMerge, kBitonic };

/// The first log2(kCount) stages for blocks of `size`, on kCount packets at a time in registers.
template <int kCount, Stage kStage, bool kHasPayloads, class T>
void run_stages(const PacketArray<T> packets, Index size) {
  const Index step = size / kCount;
  for (Index block = 0; block < packets.count; block += size) {
    for (Index i = 0; i < step; ++i) {
      const auto get_offset = [&](int k) {
        return (block + k * step +
                (kStage == Stage::kMerge && 2 * k >= kCount ? step - 1 - i : i)) *
               simd::kWidth<T>;
      };
      simd::Packets<T, kCount> keys;
      simd::Packets<T, kCount> payloads;
      const auto compare_exchange = [&](int low, int high) {
        const auto key = keys.packet[low];
        if constexpr (kHasPayloads) {
          const auto is_inverted = simd::pcmp_lt(keys.packet[high], key);
          const auto payload = payloads.packet[low];
          payloads.packet[low] = simd::pselect(is_inverted, payloads.packet[high], payload);
          payloads.packet[high] = simd::pselect(is_inverted, payload, payloads.packet[high]);
        }
        keys.packet[low] = simd::pmin(key, keys.packet[high]);
        keys.packet[high] = simd::pmax(key, keys.packet[high]);
      };
      FILTERL2_UNROLL for (int k = 0; k < kCount; ++k) {
        keys.packet[k] = simd::load(packets.keys + get_offset(k));
        if (kHasPayloads) payloads.packet[k] = simd::load(packets.payloads + get_offset(k));
      }
      FILTERL2_UNROLL for (int length = kStage == Stage::kSort ? 2 : kCount; length <= kCount;
                           length *= 2) {
        FILTERL2_UNROLL for (int distance = length / 2; distance > 0; distance /= 2) {
          const int mask =
              kStage != Stage::kBitonic && 2 * distance == length ? length - 1 : distance;
          FILTERL2_UNROLL for (int k = 0; k < kCount; ++k) {
            if ((k & distance) == 0) compare_exchange(k, k ^ mask);
          }
        }
      }
      FILTERL2_UNROLL for (int k = 0; k < kCount; ++k) {
        simd::store(packets.keys + get_offset(k), keys.packet[k]);
        if (kHasPayloads) simd::store(packets.payloads + get_offset(k), payloads.packet[k]);
      }
    }
  }
}

template <Stage kStage, class T>
void process_blocks(const PacketArray<T> packets, Index size) {
  const auto run = [&]<int kCount> {
    (packets.payloads ? run_stages<kCount, kStage, true, T>
                      : run_stages<kCount, kStage, false, T>)(packets, size);
  };
  if (size == 2) run.template operator()<2>();
  if (size == 4) run.template operator()<4>();
  if (size >= 8) run.template operator()<8>();
  if (size > 8) process_blocks<Stage::kBitonic>(packets, size / 8);
}

template <class T>
void sort_lanes(PacketArray<T> packets) {
  const auto padded_count = static_cast<Index>(std::bit_ceil<std::size_t>(packets.count));
  process_blocks<Stage::kSort>(packets, std::min<Index>(padded_count, 8));
  for (Index size = 16; size <= padded_count; size *= 2)
    process_blocks<Stage::kMerge>(packets, size);
}

/// Sorts lanes that first descend and then ascend.
template <class T>
void merge_bitonic_lanes(PacketArray<T> packets) {
  process_blocks<Stage::kBitonic>(packets,
                                  static_cast<Index>(std::bit_ceil<std::size_t>(packets.count)));
}

}  // namespace filterl2
