#include "runtime/engine_file.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <vector>

#include "base/error.h"
#include "runtime/atomic_file.h"
#include "runtime/device.h"
#include "runtime/mapped_file.h"
#include "runtime/memory.h"
#include "runtime/program_check.h"
#include "runtime/program_json.h"
#include "runtime/sizes.h"
#include "runtime/weights.h"

namespace castiron {
namespace {

static_assert(std::endian::native == std::endian::little,
              "the records below are written as they lie in memory");

using Bytes = std::span<const std::byte>;
using Magic = std::array<char, 8>;

constexpr Magic kStartMagic{'C', 'A', 'S', 'T', 'I', 'R', 'O', 'N'};
constexpr Magic kEndMagic{'I', 'R', 'O', 'N', '-', 'E', 'N', 'D'};
constexpr uint64_t kFormatVersion = 1;

struct Header {
  Magic magic;
  uint64_t version;
};

struct Section {
  uint64_t offset;
  uint64_t size;
  uint64_t checksum;

  bool operator==(const Section&) const = default;
};

/// The entry of a weight that was left out.
constexpr Section kAbsent{};

/// The table of sections comes last, so that the file is written in one pass with one weight in memory.
struct Trailer {
  Section table;
  Magic magic;
};

template <class Record>
Bytes bytes_of(const Record& record) {
  return std::as_bytes(std::span(&record, 1));
}

template <class Record>
Record record_at(Bytes bytes) {
  Record record{};
  std::memcpy(&record, bytes.data(), sizeof(Record));
  return record;
}

std::string_view as_text(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

uint64_t checksum_of(Bytes bytes) {
  return XXH3_64bits(bytes.data(), bytes.size());
}

Section append_section(AtomicFile& file, Bytes bytes) {
  file.write(std::string(align_buffer(file.size()) - file.size(), '\0'));
  const Section section{file.size(), bytes.size(), checksum_of(bytes)};
  file.write(bytes);
  return section;
}

void check_framing(const std::string& path, Bytes bytes) {
  const std::string_view text = as_text(bytes);
  if (text.empty()) {
    fail("'{}' is empty, not a Castiron engine.", path);
  }
  if (text.starts_with("PK")) {
    fail("'{}' is not a Castiron engine but a ZIP archive. If it is a .pt2, run `castiron compile` on it.",
         path);
  }
  if (!as_text(bytes_of(kStartMagic)).starts_with(text.substr(0, sizeof(Magic)))) {
    fail("'{}' is not a Castiron engine.", path);
  }
  if (bytes.size() >= sizeof(Header) && record_at<Header>(bytes).version != kFormatVersion) {
    const uint64_t version = record_at<Header>(bytes).version;
    fail("'{}' has engine format version {}, but this Castiron reads version {}. {}", path, version,
         kFormatVersion, version > kFormatVersion ? "Upgrade Castiron." : "Compile the model again.");
  }
  if (bytes.size() < sizeof(Header) + sizeof(Trailer) || !text.ends_with(as_text(bytes_of(kEndMagic)))) {
    fail("'{}' is truncated: its {} bytes do not end as an engine does. Copy or compile it again.", path,
         bytes.size());
  }
}

}  // namespace

struct EngineFile::Sections {
  explicit Sections(const std::filesystem::path& location)
      : path(location.string()), file(map_file(location)) {
    check_framing(path, file.bytes);
    const Bytes entries =
        checked(record_at<Trailer>(file.bytes.last(sizeof(Trailer))).table, "the table of sections");
    for (size_t offset = 0; offset + sizeof(Section) <= entries.size(); offset += sizeof(Section)) {
      table.push_back(record_at<Section>(entries.subspan(offset)));
    }
  }

  [[noreturn]] void damaged(std::string_view reason) const {
    fail("'{}' is damaged: {}. Copy or compile it again.", path, reason);
  }

  Bytes checked(const Section& section, std::string_view what) const {
    if (section.offset > file.bytes.size() || section.size > file.bytes.size() - section.offset) {
      damaged(fmt::format("{} lies outside the file", what));
    }
    const Bytes bytes = file.bytes.subspan(section.offset, section.size);
    if (checksum_of(bytes) != section.checksum) {
      damaged(fmt::format("{} does not match its checksum", what));
    }
    return bytes;
  }

  Bytes read(size_t index, std::string_view what) const {
    if (index >= table.size()) {
      damaged(fmt::format("{} is missing", what));
    }
    return checked(table[index], what);
  }

  std::string path;
  MappedFile file;
  /// The program's JSON, then each weight, then each code module.
  std::vector<Section> table;
};

void write_engine_file(const std::filesystem::path& path, const Program& program,
                       const WeightSource& weights) {
  AtomicFile file(path);
  file.write(bytes_of(Header{kStartMagic, kFormatVersion}));

  const std::string json = program_to_json(program);
  std::vector<Section> table{append_section(file, std::as_bytes(std::span(json)))};
  for (const WeightSpec& spec : program.signature.weights) {
    if (spec.tied_to) {
      table.push_back(table.at(1 + *spec.tied_to));
      continue;
    }
    const std::optional<Tensor> weight = fetch_weight(weights, spec);
    table.push_back(weight ? append_section(file, footprint(dense_on(kHost, *weight))) : kAbsent);
  }
  for (const std::string& module : program.modules) {
    table.push_back(append_section(file, std::as_bytes(std::span(module))));
  }

  file.write(bytes_of(Trailer{append_section(file, std::as_bytes(std::span(table))), kEndMagic}));
  file.commit();
}

EngineFile::EngineFile(const std::filesystem::path& path) : sections_(std::make_shared<Sections>(path)) {
  const Bytes json = sections_->read(0, "the program");
  const auto blaming_the_file = [this](const auto& step) {
    try {
      step();
    } catch (const Error& error) {
      sections_->damaged(error.what());
    }
  };
  blaming_the_file([&] { program_ = program_from_json(as_text(json)); });
  for (size_t i = 1 + program_.signature.weights.size(); i < sections_->table.size(); ++i) {
    program_.modules.emplace_back(as_text(sections_->read(i, "its machine code")));
  }
  blaming_the_file([&] { check_program(program_); });
}

WeightSource EngineFile::weights() const {
  return [this](const std::string& name) { return weight(name); };
}

std::optional<Tensor> EngineFile::weight(const std::string& name) const {
  const size_t index = weight_index(program_.signature, name);
  const WeightSpec& spec = program_.signature.weights[index];
  if (1 + index < sections_->table.size() && sections_->table[1 + index] == kAbsent) {
    return std::nullopt;
  }
  const Bytes bytes = sections_->read(1 + index, fmt::format("weight '{}'", name));
  if (element_count(spec.shape) * size_of(spec.dtype) != static_cast<int64_t>(bytes.size())) {
    sections_->damaged(fmt::format("weight '{}' has the wrong size", name));
  }
  return dense_tensor({sections_, bytes.data()}, kHost, spec.dtype, evaluate_each(spec.shape, {}));
}

}  // namespace castiron
