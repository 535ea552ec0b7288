#include "import/archive.h"

#include <zip.h>

#include <algorithm>
#include <bit>
#include <mutex>
#include <new>

#include "base/error.h"
#include "base/expr.h"
#include "base/limits.h"
#include "import/exported.h"

namespace castiron {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kRemedy = "Castiron reads the files that torch.export.save writes.";

/// Deflate, the most that PyTorch applies, cannot expand its input further.
constexpr uint64_t kMostExpansion = 1032;

/// A ZIP file whose entries all lie in one folder, as PyTorch writes them. Names here are relative to it.
class ZipFolder {
 public:
  explicit ZipFolder(const std::filesystem::path& path)
      : zip_(open(path), zip_discard), file_bytes_(std::filesystem::file_size(path)) {
    const char* first = zip_get_name(zip_.get(), 0, 0);
    const std::string_view name = first != nullptr ? first : "";
    folder_ = name.substr(0, name.find('/') + 1);
  }

  bool contains(const std::string& name) const {
    return zip_name_locate(zip_.get(), (folder_ + name).c_str(), 0) >= 0;
  }

  std::vector<std::string> names() const {
    std::vector<std::string> names;
    for (zip_int64_t i = 0; i < zip_get_num_entries(zip_.get(), 0); ++i) {
      const char* name = zip_get_name(zip_.get(), i, 0);
      if (name != nullptr && std::string_view(name).starts_with(folder_)) {
        names.emplace_back(name + folder_.size());
      }
    }
    return names;
  }

  std::string read(const std::string& name, uint64_t most_bytes = kMostJsonBytes) const {
    const std::scoped_lock lock(mutex_);  // libzip reads all entries through one file position.
    const std::string full_name = folder_ + name;
    zip_stat_t entry;
    if (zip_stat(zip_.get(), full_name.c_str(), 0, &entry) != 0) {
      fail("it has no entry '{}'", name);
    }
    if (const uint64_t limit = std::min(most_bytes, kMostExpansion * file_bytes_); entry.size > limit) {
      fail("its entry '{}' claims {} bytes, and the limit is {}", name, entry.size, limit);
    }
    const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(zip_fopen_index(zip_.get(), entry.index, 0),
                                                                 zip_fclose);
    if (!file) {
      fail("its entry '{}' is damaged: {}", name, zip_strerror(zip_.get()));
    }
    std::string bytes = allocate(name, entry.size);
    // libzip compares the checksum only when a read finds the end of the entry.
    char past_end = 0;
    const zip_int64_t count = zip_fread(file.get(), bytes.data(), bytes.size());
    if (count != std::ssize(bytes) || zip_fread(file.get(), &past_end, 1) != 0) {
      fail("its entry '{}' is damaged: its length or checksum is wrong", name);
    }
    return bytes;
  }

 private:
  static zip_t* open(const std::filesystem::path& path) {
    int code = 0;
    if (zip_t* zip = zip_open(path.c_str(), ZIP_RDONLY, &code)) {
      return zip;
    }
    if (code == ZIP_ER_NOENT) {
      fail("No such file");
    }
    if (code == ZIP_ER_NOZIP) {
      fail("it is truncated, or is not a .pt2 archive. {}", kRemedy);
    }
    zip_error_t error;
    zip_error_init_with_code(&error, code);
    const std::string reason = zip_error_strerror(&error);
    zip_error_fini(&error);
    fail("{}", reason);
  }

  static std::string allocate(const std::string& name, zip_uint64_t size) {
    std::string bytes;
    try {
      bytes.resize(size);
    } catch (const std::bad_alloc&) {
      fail("its entry '{}' claims {} bytes, which do not fit in memory", name, size);
    }
    return bytes;
  }

  std::unique_ptr<zip_t, void (*)(zip_t*)> zip_;
  uint64_t file_bytes_;
  std::string folder_;
  mutable std::mutex mutex_;
};

/// torch.export.save calls its program "model"; other writers of the format choose the name.
std::string find_program_name(const ZipFolder& zip) {
  constexpr std::string_view kFolder = "models/";
  constexpr std::string_view kExtension = ".json";
  std::vector<std::string> programs;
  for (const std::string& name : zip.names()) {
    if (name.starts_with(kFolder) && name.ends_with(kExtension)) {
      programs.push_back(name.substr(kFolder.size(), name.size() - kFolder.size() - kExtension.size()));
    }
  }
  if (programs.size() != 1) {
    fail("it holds {} exported programs instead of one. {}", programs.size(), kRemedy);
  }
  return programs.front();
}

void check_format(const ZipFolder& zip) {
  if (!zip.contains("archive_format") || zip.read("archive_format") != "pt2") {
    fail("it is a ZIP file, but not a .pt2 archive. {}", kRemedy);
  }
  if (zip.read("archive_version") != "0") {
    fail("its archive version is not 0, the one that Castiron reads");
  }
  if (zip.contains("byteorder") && zip.read("byteorder") != "little") {
    fail("it was written on a big-endian machine");
  }
}

int64_t static_extent(const exported::SymInt& value, const std::string& weight) {
  if (!value.text.empty() || !value.example || *value.example < 0) {
    fail("the weight '{}' has a size, stride or offset that is negative or symbolic", weight);
  }
  return *value.example;
}

using Storage = std::shared_ptr<const std::string>;

HostTensor tensor_in(const Storage& storage, const exported::TensorRecord& record, const std::string& name) {
  HostTensor tensor;
  tensor.dtype = record.dtype;
  const int64_t offset = static_extent(record.storage_offset, name);
  Expr last_element = offset;  // Expr checks for overflow.
  for (size_t axis = 0; axis < record.sizes.size(); ++axis) {
    tensor.shape.push_back(static_extent(record.sizes[axis], name));
    tensor.strides.push_back(static_extent(record.strides[axis], name));
    last_element = last_element + Expr(tensor.shape.back() - 1) * tensor.strides.back();
  }
  check_tensor_limits(tensor.shape, size_of(record.dtype));
  const bool empty = std::ranges::count(tensor.shape, 0) > 0;
  const int64_t needed = empty ? 0 : ((last_element + 1) * size_of(record.dtype)).offset();
  if (needed > std::ssize(*storage)) {
    fail("the weight '{}' needs {} bytes, but {} are stored{}", name, needed, storage->size(),
         storage->empty() ? ". A program exported with fake or meta tensors has no weights" : "");
  }
  const char* first = storage->data() + (empty ? 0 : offset * size_of(record.dtype));
  tensor.data = std::shared_ptr<const std::byte>(storage, reinterpret_cast<const std::byte*>(first));
  return tensor;
}

/// Runs `read`, and puts the file's name before any complaint.
template <class Read>
auto reading(const std::filesystem::path& path, const Read& read) {
  try {
    return read();
  } catch (const Error& error) {
    fail("cannot read '{}': {}", path.string(), error.what());
  }
}

}  // namespace

struct Archive::Contents {
  explicit Contents(const std::filesystem::path& file) : path(file), zip(file) {
    check_format(zip);
    program_name = find_program_name(zip);
    for (const char* kind : {"weights", "constants"}) {
      const std::string list = fmt::format("data/{0}/{1}_{0}_config.json", kind, program_name);
      for (auto& [name, payload] : exported::read_payloads(zip.read(list))) {
        payload.file = fmt::format("data/{}/{}", kind, payload.file);
        ++user_counts[payload.file];
        payloads.emplace(name, std::move(payload));
      }
    }
  }

  /// A storage that several weights are views of is kept, or reading them all would take quadratic time.
  Storage storage(const std::string& file) const {
    const std::scoped_lock lock(mutex);
    if (const auto kept = shared_storages.find(file); kept != shared_storages.end()) {
      return kept->second;
    }
    Storage bytes = std::make_shared<const std::string>(zip.read(file, kMostTensorBytes));
    if (user_counts.at(file) > 1) {
      shared_storages.emplace(file, bytes);
    }
    return bytes;
  }

  std::filesystem::path path;
  ZipFolder zip;
  std::string program_name;
  std::map<std::string, exported::Payload> payloads;
  std::map<std::string, int> user_counts;  ///< By file.
  mutable std::map<std::string, Storage> shared_storages;
  mutable std::mutex mutex;
};

Archive::Archive(const std::filesystem::path& path)
    : contents_(reading(path, [&] { return std::make_shared<const Contents>(path); })) {}

std::string Archive::graph_json() const {
  return reading(contents_->path,
                 [&] { return contents_->zip.read("models/" + contents_->program_name + ".json"); });
}

std::map<std::string, std::string> Archive::weight_identities() const {
  std::map<std::string, std::string> identities;
  for (const auto& [name, payload] : contents_->payloads) {
    if (payload.record) {
      std::string& identity = identities[name];
      identity = fmt::format("{} {}", payload.file, payload.record->storage_offset.example.value_or(0));
      for (const exported::SymInt& stride : payload.record->strides) {
        identity += fmt::format(" {}", stride.example.value_or(0));
      }
    }
  }
  return identities;
}

HostTensor Archive::weight(const std::string& name) const {
  return reading(contents_->path, [&] {
    const auto found = contents_->payloads.find(name);
    if (found == contents_->payloads.end()) {
      fail("it has no weight '{}'", name);
    }
    const exported::Payload& payload = found->second;
    if (!payload.record) {
      fail(
          "the weight '{}' is stored as a pickle, which Castiron never loads. "
          "Replace tensor subclasses by plain tensors before exporting.",
          name);
    }
    return tensor_in(contents_->storage(payload.file), *payload.record, name);
  });
}

}  // namespace castiron
