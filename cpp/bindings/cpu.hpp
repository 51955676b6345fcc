// Which of the compiled instruction sets this CPU and its operating system can run.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#if defined(_MSC_VER) && defined(_M_X64)
#include <intrin.h>
#elif defined(__x86_64__)
#include <cpuid.h>
#endif

namespace filterl2::bindings {

struct CpuFeatures {
  std::uint32_t leaf1_ecx = 0;
  std::uint32_t leaf7_ebx = 0;
  std::uint32_t xcr0 = 0;  // the registers that the operating system saves
};

inline constexpr std::uint32_t kOsxsave = 1U << 27;  // without it, xgetbv is an illegal instruction

/// All zero on other architectures than x86-64.
inline CpuFeatures read_cpu_features() {
  CpuFeatures features;
#if defined(_MSC_VER) && defined(_M_X64)
  const auto read_register = [](int leaf, int index) {
    std::array<int, 4> registers{};
    __cpuidex(registers.data(), leaf, 0);
    return static_cast<std::uint32_t>(registers[index]);
  };
  features.leaf1_ecx = read_register(1, 2);
  if (read_register(0, 0) >= 7) features.leaf7_ebx = read_register(7, 1);
  if ((features.leaf1_ecx & kOsxsave) != 0) features.xcr0 = static_cast<std::uint32_t>(_xgetbv(0));
#elif defined(__x86_64__)
  std::array<std::uint32_t, 3> unused{};
  __get_cpuid(1, &unused[0], &unused[1], &features.leaf1_ecx, &unused[2]);
  __get_cpuid_count(7, 0, &unused[0], &features.leaf7_ebx, &unused[1], &unused[2]);
  if ((features.leaf1_ecx & kOsxsave) != 0) {
    __asm__ volatile("xgetbv" : "=a"(features.xcr0), "=d"(unused[0]) : "c"(0));
  }
#endif
  return features;
}

/// Best last. The masks cover every compiler flag in cmake/Modules.cmake.
inline std::vector<std::string> select_instruction_sets(const CpuFeatures& features) {
  const auto has_bits = [](std::uint32_t value, std::uint32_t mask) {
    return (value & mask) == mask;
  };
  std::vector<std::string> names{"baseline"};
  // Leaf 1: FMA, OSXSAVE, AVX, F16C. Leaf 7: BMI1, AVX2, BMI2. XCR0: XMM, YMM.
  if (!has_bits(features.leaf1_ecx, 0x38001000U) || !has_bits(features.leaf7_ebx, 0x128U) ||
      !has_bits(features.xcr0, 0x6U)) {
    return names;
  }
  names.emplace_back("avx2");
  // Leaf 7: AVX-512 F, DQ, CD, BW, VL. XCR0: the mask registers and ZMM.
  if (has_bits(features.leaf7_ebx, 0xd0030000U) && has_bits(features.xcr0, 0xe0U)) {
    names.emplace_back("avx512");
  }
  return names;
}

}  // namespace filterl2::bindings
