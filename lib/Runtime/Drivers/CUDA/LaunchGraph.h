//===- LaunchGraph.h - Launches replayed as CUDA graphs ---------*- C++ -*-===//

#ifndef BRAZE_RUNTIME_DRIVERS_CUDA_LAUNCHGRAPH_H
#define BRAZE_RUNTIME_DRIVERS_CUDA_LAUNCHGRAPH_H

#include "CudaDevice.h"

#include <list>
#include <span>

namespace braze::runtime::cuda {

/// Launches in order, with their parameters side by side.
struct LaunchList {
  struct Launch {
    Function *function;
    unsigned blocks;
    size_t firstWord, wordCount;
    unsigned sharedBytes = 0;

    friend bool operator==(const Launch &, const Launch &) = default;
  };

  std::span<const int64_t> getWords(size_t launch) const {
    return std::span(words).subspan(launches[launch].firstWord,
                                    launches[launch].wordCount);
  }

  std::vector<Launch> launches;
  std::vector<int64_t> words;
};

/// Sends lists of launches to a queue. The second time that it meets the same
/// kernels on the same grids, it makes them a graph; from then on it changes
/// only the nodes whose parameters differ, such as those that read the inputs.
class LaunchReplayer {
public:
  explicit LaunchReplayer(CudaDevice &device)
      : device(device), api(device.api) {}
  LaunchReplayer(const LaunchReplayer &) = delete;
  LaunchReplayer &operator=(const LaunchReplayer &) = delete;
  ~LaunchReplayer();

  // The device's context must be current.
  void submit(const LaunchList &list, Queue *queue);
  /// Uses no graph, and so suits a queue that is being captured.
  void launchEach(const LaunchList &list, Queue *queue);

private:
  struct Recording {
    LaunchList list;
    /// Kept after instantiation, since updating a node needs its handle in this
    /// graph.
    Graph *graph = nullptr;
    GraphExec *executable = nullptr;
    std::vector<GraphNode *> nodes;
  };

  /// The result points into `parameters`, so it is valid until the next
  /// `describe`.
  KernelNode describe(const LaunchList &list, size_t launch);
  void instantiate(Recording &recording);
  void destroy(Recording &recording);

  CudaDevice &device;
  const Api &api;
  /// Most recent first.
  std::list<Recording> recordings;
  std::vector<void *> parameters;
};

} // namespace braze::runtime::cuda

#endif // BRAZE_RUNTIME_DRIVERS_CUDA_LAUNCHGRAPH_H
