//===- CpuQuotaTest.cpp - Quotas in made-up trees of cgroups --------------===//

#include "System/CpuQuota.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

using namespace braze::runtime;
using std::filesystem::path;

namespace {
class CpuQuotaTest : public testing::Test {
protected:
  void TearDown() override { remove_all(root); }

  void write(const path &file, const std::string &text) const {
    create_directories((root / file).parent_path());
    std::ofstream(root / file) << text << "\n";
  }
  void limitVersion1(const path &folder, int64_t quota) const {
    write(folder / "cpu.cfs_quota_us", std::to_string(quota));
    write(folder / "cpu.cfs_period_us", "100000");
  }

  path root = testing::TempDir() + "cgroups" + std::to_string(getpid());
};

TEST_F(CpuQuotaTest, IsAbsentWithoutCgroups) {
  EXPECT_EQ(findCpuQuota(root), INT64_MAX);
}

TEST_F(CpuQuotaTest, IsTheTightestOfNestedGroupsInVersion2) {
  write("proc/self/mountinfo",
        R"(30 1 0:26 / /my\040groups rw shared:4 - cgroup2 cgroup2 rw)");
  write("proc/self/cgroup", "0::/pod/job/task");
  write("my groups/pod/cpu.max", "250000 100000");
  write("my groups/pod/job/cpu.max", "800000 100000");
  write("my groups/pod/job/task/cpu.max", "max 100000");
  write("my groups/other/cpu.max", "100000 100000");
  EXPECT_EQ(findCpuQuota(root), 3);
}

TEST_F(CpuQuotaTest, IsTheTightestOfNestedGroupsInVersion1) {
  write("proc/self/mountinfo",
        "30 1 0:26 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n"
        "31 1 0:27 / /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
        "32 1 0:28 / /cg/unified rw - cgroup2 cgroup2 rw");
  write("proc/self/cgroup", "3:cpuset:/other\n2:cpu,cpuacct:/pod/a:b\n0::/");
  limitVersion1("cg/cpu,cpuacct", -1);
  limitVersion1("cg/cpu,cpuacct/other", 100'000);
  limitVersion1("cg/cpu,cpuacct/pod", 400'000);
  limitVersion1("cg/cpu,cpuacct/pod/a:b", -1);
  EXPECT_EQ(findCpuQuota(root), 4);
  limitVersion1("cg/cpu,cpuacct/pod/a:b", 150'000);
  EXPECT_EQ(findCpuQuota(root), 2);
}

TEST_F(CpuQuotaTest, StartsAtTheGroupThatAContainerSees) {
  write("proc/self/mountinfo",
        "31 1 0:27 /docker/1 /cg/cpu rw - cgroup cgroup rw,cpu");
  limitVersion1("cg/cpu", 600'000);
  limitVersion1("cg/cpu/inner", 200'000);
  limitVersion1("cg/2", 100'000);
  write("proc/self/cgroup", "2:cpu:/docker/1/inner");
  EXPECT_EQ(findCpuQuota(root), 2);
  write("proc/self/cgroup", "2:cpu:/docker/2");
  EXPECT_EQ(findCpuQuota(root), 6);
}
} // namespace
