// The only user of Eigen's packet layer, which maps to the module's instruction set.
#pragma once

#include <array>
#include <cstdint>

#include "filterl2/types.hpp"

// Packets stay in registers only if the loops over them are unrolled.
#ifdef __GNUC__
#define FILTERL2_UNROLL _Pragma("GCC unroll 16")
#else
#define FILTERL2_UNROLL
#endif

namespace filterl2::simd {

template <class T>
using Packet = typename Eigen::internal::packet_traits<T>::type;

template <class T>
inline constexpr Index kWidth = Eigen::internal::packet_traits<T>::size;

template <class T, int kCount = kWidth<T>>
using Packets = Eigen::internal::PacketBlock<Packet<T>, kCount>;

#if defined(EIGEN_VECTORIZE_AVX512) || EIGEN_ARCH_ARM64
inline constexpr bool kHas32Registers = true;
#else
inline constexpr bool kHas32Registers = false;
#endif

template <class T>
constexpr Index pad_count(Index count) {
  return round_up(count, kWidth<T>);
}

template <class T>
Packet<T> load(const T* from) {
  return Eigen::internal::ploadu<Packet<T>>(from);
}

/// The first `count` values, then zeros. Reads no further.
template <class T>
Packet<T> load_first(const T* from, Index count) {
#ifdef EIGEN_VECTORIZE_AVX512
  const auto mask = static_cast<std::uint16_t>((1U << count) - 1);
  if constexpr (std::is_same_v<T, float>) {
    return _mm512_maskz_loadu_ps(mask, from);
  } else {
    return _mm512_maskz_loadu_pd(static_cast<std::uint8_t>(mask), from);
  }
#elif defined(EIGEN_VECTORIZE_AVX2)
  const __m256i words = _mm256_set1_epi32(static_cast<int>(count * sizeof(T) / 4));
  const __m256i mask = _mm256_cmpgt_epi32(words, _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
  if constexpr (std::is_same_v<T, float>) {
    return _mm256_maskload_ps(from, mask);
  } else {
    return _mm256_maskload_pd(from, mask);
  }
#else
  std::array<T, kWidth<T>> values{};
  for (Index lane = 0; lane < kWidth<T>; ++lane) values[lane] = lane < count ? from[lane] : T{0};
  return load(values.data());
#endif
}

template <class T>
void store(T* to, const Packet<T>& value) {
  Eigen::internal::pstoreu(to, value);
}

template <class T>
Packet<T> broadcast(T value) {
  return Eigen::internal::pset1<Packet<T>>(value);
}

/// The first `count` lanes, then zeros.
template <class T>
Packet<T> keep_first(const Packet<T>& value, Index count) {
  using namespace Eigen::internal;
  return pand(value, pcmp_lt(plset<Packet<T>>(0), broadcast(static_cast<T>(count))));
}

template <class T>
EIGEN_ALWAYS_INLINE void transpose(Packets<T>& block) {
#ifdef EIGEN_VECTORIZE_AVX512  // Eigen 3.4 takes three times as many shuffles
  const auto interleave = [](Packet<T> a, Packet<T> b, int offset) {
    if constexpr (std::is_same_v<T, float>) {
      const __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
      return _mm512_permutex2var_ps(a, _mm512_add_epi32(low, _mm512_set1_epi32(offset)), b);
    } else {
      const __m512i low = _mm512_setr_epi64(0, 8, 1, 9, 2, 10, 3, 11);
      return _mm512_permutex2var_pd(a, _mm512_add_epi64(low, _mm512_set1_epi64(offset)), b);
    }
  };
  FILTERL2_UNROLL for (Index distance = kWidth<T> / 2; distance > 0; distance /= 2) {
    FILTERL2_UNROLL for (Index i = 0; i < kWidth<T>; ++i) {
      if ((i & distance) != 0) continue;
      const Packet<T> first = block.packet[i];
      block.packet[i] = interleave(first, block.packet[i + distance], 0);
      block.packet[i + distance] = interleave(first, block.packet[i + distance], kWidth<T> / 2);
    }
  }
#else
  Eigen::internal::ptranspose(block);
#endif
}

/// Lane i of the result is the sum of packet i. The packets are overwritten.
template <class T>
EIGEN_ALWAYS_INLINE Packet<T> sum_each(Packets<T>& block) {
  transpose<T>(block);
  FILTERL2_UNROLL for (Index i = 1; i < kWidth<T>; ++i) block.packet[0] =
      Eigen::internal::padd(block.packet[0], block.packet[i]);
  return block.packet[0];
}

/// A product in which a factor of zero clears even NaN.
template <class T>
Packet<T> multiply_or_zero(const Packet<T>& value, const Packet<T>& factor) {
  using namespace Eigen::internal;
  return pandnot(pmul(value, factor), pcmp_eq(factor, broadcast(T{0})));
}

using Eigen::internal::pabs;
using Eigen::internal::padd;
using Eigen::internal::pand;
using Eigen::internal::pcmp_eq;
using Eigen::internal::pcmp_lt;
using Eigen::internal::pmadd;
using Eigen::internal::pmax;
using Eigen::internal::pmin;
using Eigen::internal::pmul;
using Eigen::internal::predux;
using Eigen::internal::prefetch;
using Eigen::internal::pselect;
using Eigen::internal::psub;

}  // namespace filterl2::simd
