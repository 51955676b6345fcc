// Parallel loops whose result does not depend on the number of threads.
#pragma once

#include <algorithm>
#include <condition_variable>
#include <cstdlib>
#include <exception>
#include <functional>
#include <map>
#include <mutex>
#include <thread>
#include <type_traits>
#include <utility>
#include <vector>

#include "filterl2/options.hpp"

namespace filterl2 {

/// Starting a thread costs about as much as reading this many values.
inline constexpr Index kValuesPerThread = Index{1} << 17;

/// Allocates this thread's exception state, or returns false if memory is exhausted. glibc would
/// allocate it at the first throw, and abort the process if it could not. No other thread may
/// allocate during the call.
inline bool initialize_exception_state() {
  constexpr std::size_t kProbeBytes = 16384;  // several pages, for a state of a few words
  void* volatile probe = std::malloc(kProbeBytes);
  if (probe == nullptr) return false;
  std::free(probe);
  [[maybe_unused]] const volatile int exception_count = std::uncaught_exceptions();
  return true;
}

/// Threads live for one loop only: a pool that outlives a call hangs in a forked child.
struct ParallelExecutor : ExecutionOptions {
  /// Runs `make_worker()(task)` for each task, and passes the parts to `merge` in task order.
  /// `value_count` is the size of the whole job. Each thread makes one worker, to hold its buffers.
  template <class MakeWorker, class Merge>
  void reduce(Index task_count, Index value_count, MakeWorker make_worker, Merge merge) const {
    const Index active_thread_count =
        std::min({thread_count, task_count, value_count / kValuesPerThread});
    if (active_thread_count > 1)
      return reduce_in_parallel(active_thread_count, task_count, value_count / task_count,
                                make_worker, merge);
    auto worker = make_worker();
    for (Index task = 0; task < task_count; ++task) {
      merge(worker(task));
      if (poll) poll(value_count / task_count);
    }
  }

 private:
  template <class MakeWorker, class Merge>
  void reduce_in_parallel(Index active_thread_count, Index task_count, Index task_value_count,
                          MakeWorker& make_worker, Merge& merge) const {
    using Part = std::invoke_result_t<std::invoke_result_t<MakeWorker&>&, Index>;
    const Index max_pending_count =
        4 * active_thread_count;  // bounds the memory held by parts that finish out of order
    std::mutex mutex;
    std::condition_variable advanced;
    std::map<Index, Part> pending;
    Index started_count = 0;
    Index merged_count = 0;
    Index reported_count = 0;
    Index starting_thread_count = 1;  // the caller, and then each helper
    std::exception_ptr failure;

    const auto run_tasks = [&](bool is_caller) {
      auto worker = make_worker();
      std::unique_lock lock(mutex);
      while (true) {
        advanced.wait(lock,
                      [&] { return failure || started_count < merged_count + max_pending_count; });
        if (failure || started_count == task_count) return;
        const Index task = started_count++;
        const Index completed_task_count =
            is_caller ? merged_count - std::exchange(reported_count, merged_count) : 0;
        lock.unlock();
        if (is_caller && poll) poll(completed_task_count * task_value_count);
        Part part = worker(task);
        lock.lock();
        pending.emplace(task, std::move(part));
        while (auto next = pending.extract(merged_count)) {
          merge(std::move(next.mapped()));
          ++merged_count;
        }
        advanced.notify_all();
      }
    };
    const auto run_thread = [&](bool is_caller) {
      {  // no task starts, and so none allocates, until every thread can throw
        std::unique_lock lock(mutex);
        const bool can_throw = initialize_exception_state();
        if (--starting_thread_count == 0) advanced.notify_all();
        if (!can_throw && !is_caller) return;
        advanced.wait(lock, [&] { return starting_thread_count == 0; });
      }
      try {
        run_tasks(is_caller);
      } catch (...) {
        const std::scoped_lock lock(mutex);
        if (!failure) failure = std::current_exception();
        advanced.notify_all();
      }
    };

    std::vector<std::thread> helpers;
    try {
      const std::scoped_lock lock(mutex);
      for (; starting_thread_count < active_thread_count; ++starting_thread_count)
        helpers.emplace_back(run_thread, false);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): continue with fewer threads
    }
    run_thread(true);
    for (std::thread& helper : helpers) helper.join();
    if (failure) std::rethrow_exception(failure);
    if (poll) poll((task_count - reported_count) * task_value_count);
  }
};

}  // namespace filterl2
