#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "filterl2/matrix_view.hpp"
#include "filterl2/rules.hpp"

namespace filterl2 {

/// The kept fraction of each row under a list of rules: one byte a row, until a rule leaves
/// fractions. Threads may update disjoint rows at once.
class WeightCache {
 public:
  explicit WeightCache(Index row_count) : statuses_(row_count, kKept) {}

  /// Keeps any fractions in `buffer`, which has room for each row, instead of allocating them.
  void set_buffer(double* buffer) { buffer_ = buffer; }

  [[nodiscard]] bool holds(const Rules& rules) const { return is_valid_ && rules_ == rules; }

  /// Starts a pass, and returns how many of `rules` are already applied. The pass applies the rest.
  Index begin_update(const Rules& rules) {
    if (!is_valid_ || std::ranges::mismatch(rules_, rules).in1 != rules_.end()) {
      std::ranges::replace(statuses_, kRemoved, kKept);
      fractions_ = nullptr;
      rules_.clear();
    }
    const Index applied_count = std::ssize(rules_);
    for (Index i = applied_count; i < std::ssize(rules); ++i) {
      if (!rules[i]->is_binary() && fractions_ == nullptr) {
        if (buffer_ == nullptr) own_buffer_.resize(std::ssize(statuses_));
        fractions_ = buffer_ != nullptr ? buffer_ : own_buffer_.data();
        std::fill_n(fractions_, statuses_.size(), 1.0);
      }
      rules_.push_back(rules[i]);
    }
    is_valid_ = false;  // until the pass ends, which an exception may prevent
    return applied_count;
  }
  void end_update() { is_valid_ = true; }

  void mark_nonfinite(Index row) { statuses_[row] = kNonFinite; }
  [[nodiscard]] bool is_nonfinite(Index row) const { return statuses_[row] == kNonFinite; }
  [[nodiscard]] bool is_kept(Index row) const { return statuses_[row] == kKept; }

  /// Writes the kept fractions, and returns whether any of the rows is known not to be finite.
  bool read(RowRange rows, double* kept) const {
    const Status* const statuses = statuses_.data() + rows.first;
    std::uint8_t bits = 0;
    for (Index i = 0; i < rows.count; ++i) {
      kept[i] = statuses[i] == kKept ? 1 : 0;
      bits |= statuses[i];
    }
    if (fractions_ != nullptr) {
      Eigen::ArrayXd::Map(kept, rows.count) *=
          Eigen::ArrayXd::Map(&fractions_[rows.first], rows.count);
    }
    return (bits & kNonFinite) != 0;
  }

  void write(RowRange rows, const double* kept) {
    if (fractions_ != nullptr) std::copy_n(kept, rows.count, &fractions_[rows.first]);
    Status* const statuses = statuses_.data() + rows.first;
    for (Index i = 0; i < rows.count; ++i) {
      statuses[i] = static_cast<Status>(std::max<std::uint8_t>(statuses[i], kept[i] == 0));
    }
  }

 private:
  enum Status : std::uint8_t { kKept = 0, kRemoved = 1, kNonFinite = 2 };

  Rules rules_;
  bool is_valid_ = true;
  std::vector<Status> statuses_;
  double* fractions_ = nullptr;  // one of these two, once a rule leaves fractions
  double* buffer_ = nullptr;
  Vector own_buffer_;
};

}  // namespace filterl2
