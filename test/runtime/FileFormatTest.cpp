//===- FileFormatTest.cpp - Reading and writing .braze files --------------===//

#include "Format/Sections.h"
#include "SavedModel.h"
#include "braze/Runtime/Model.h"

#include <unistd.h>

#include <fstream>
#include <functional>

using namespace braze;
using namespace braze::runtime;

namespace {
class FileFormatTest : public testing::Test {
protected:
  using Sections = std::vector<SectionOf<std::string_view>>;

  void SetUp() override { writeBytes(readFile(findModel("lookup", "cpu"))); }
  void TearDown() override { unlink(path.c_str()); }

  std::string readBytes() const { return readFile(path); }
  void writeBytes(const std::string &bytes) const {
    std::ofstream(path, std::ios::binary) << bytes;
  }
  /// Rewrites the file with sound checksums.
  void editSections(const std::function<void(Sections &)> &edit) const {
    auto owned = readSections(path);
    Sections sections;
    for (const auto &[tag, isRequired, variant, bytes] : owned)
      sections.push_back(
          {tag, isRequired, variant, {bytes.data(), size_t(bytes.size())}});
    edit(sections);
    writeSections(path, sections);
  }
  /// Why the file is refused; empty if it loads.
  std::string getRefusal() const {
    try {
      Model(Artifact::read(path)).attach();
      return {};
    } catch (const Error &error) {
      EXPECT_EQ(error.getKind(), Error::Kind::Artifact);
      return error.what();
    }
  }

  std::string path = testing::TempDir() + std::to_string(getpid()) + ".braze";
};

TEST_F(FileFormatTest, KeepsEverythingThroughAReadAndAWrite) {
  std::string original = readBytes();
  Artifact artifact = Artifact::read(path);
  EXPECT_EQ(artifact.metadata, "[1]");
  EXPECT_EQ(artifact.entries.at(0).inputs.at(1).str(), "int64[n]");
  EXPECT_EQ(artifact.variants.at(0).preparation.signature.inputs.at(0).name,
            "table");
  artifact.write(path);
  EXPECT_EQ(readBytes(), original);
}

TEST_F(FileFormatTest, RefusesATruncatedFile) {
  std::string whole = readBytes();
  for (size_t size = 0; size < whole.size(); size += size < 64 ? 1 : 509) {
    writeBytes(whole.substr(0, size));
    EXPECT_NE(getRefusal(), "") << size;
  }
}

TEST_F(FileFormatTest, RefusesTooManySections) {
  auto fillTo = [&](size_t count) {
    editSections([&](Sections &sections) {
      while (sections.size() < count)
        sections.push_back({"NEXT", false, uint32_t(sections.size()), ""});
    });
  };
  fillTo(4096);
  EXPECT_EQ(getRefusal(), "");
  fillTo(4097);
  EXPECT_TRUE(getRefusal().ends_with("more sections than the limit of 4096"));
}

TEST_F(FileFormatTest, RefusesAFlippedBit) {
  std::string whole = readBytes();
  for (size_t i = 0; i < whole.size(); i += i < 256 ? 1 : 101) {
    std::string damaged = whole;
    damaged[i] ^= 4;
    writeBytes(damaged);
    ASSERT_NE(getRefusal(), "") << i;
  }
}

TEST_F(FileFormatTest, FindsTheModelBehindAProgram) {
  std::string whole = readBytes();
  EXPECT_FALSE(Artifact::isStandAlone(path));
  Artifact::read(path).write(path, readFile("/proc/self/exe"));
  EXPECT_TRUE(Artifact::isStandAlone(path));
  Artifact::read(path).write(path);
  EXPECT_EQ(readBytes(), whole);
  EXPECT_THROW(Artifact::read(path).write(path, "#!/bin/sh"), Error);
}

TEST_F(FileFormatTest, SkipsAnUnknownSectionUnlessItIsRequired) {
  editSections(
      [](Sections &all) { all.push_back({"NEW1", false, 0, "later"}); });
  EXPECT_EQ(getRefusal(), "");
  editSections([](Sections &all) { all.back().isRequired = true; });
  EXPECT_TRUE(getRefusal().ends_with("upgrade Braze"));
}

TEST_F(FileFormatTest, RefusesSectionsThatAreMissingOrShort) {
  editSections([](Sections &all) { all.pop_back(); });
  EXPECT_TRUE(getRefusal().ends_with("a section is missing"));
  editSections([](Sections &all) { all.front().bytes.remove_suffix(9); });
  EXPECT_TRUE(getRefusal().ends_with("a section ends early"));
}

TEST_F(FileFormatTest, RefusesAModelForALaterRuntimeWithBothVersions) {
  Artifact artifact = Artifact::read(path);
  artifact.runtimeVersion = 99;
  artifact.write(path);
  EXPECT_TRUE(getRefusal().ends_with("it needs version 99 of the runtime, and "
                                     "this is version 6; upgrade Braze"));
}

TEST_F(FileFormatTest, RefusesCodeForAnotherProcessor) {
  Artifact artifact = Artifact::read(path);
  artifact.variants.at(0).arch = "x86-64-v9";
  artifact.write(path);
  EXPECT_TRUE(getRefusal().starts_with("the model needs x86-64-v9"));
}
} // namespace
