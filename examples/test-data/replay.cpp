// Replays the folder of `convertor --test-data` in ONNX Runtime's C++ library:
//   c++ -std=c++17 replay.cpp -I$PREFIX/include/onnxruntime/core/session -L$PREFIX/lib -lonnxruntime -o replay
//   LD_LIBRARY_PATH=$PREFIX/lib ./replay MODEL FOLDER
// PREFIX holds conda-forge's onnxruntime-cpp. In Microsoft's own archives, the headers lie in include/ itself.
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>

namespace fs = std::filesystem;

struct Tensors {
  std::vector<std::string> names;
  std::vector<Ort::Value> values;

  std::vector<const char*> Names() const {
    std::vector<const char*> pointers;
    for (const auto& name : names) pointers.push_back(name.c_str());
    return pointers;
  }
};

uint64_t ReadVarint(std::istream& in) {
  uint64_t number = 0;
  for (int shift = 0, byte = 0x80; byte & 0x80; shift += 7) number |= uint64_t((byte = in.get()) & 0x7F) << shift;
  return number;
}

// convertor writes four fields of ONNX's TensorProto, so no protobuf library is needed.
Tensors Read(const fs::path& folder, const std::string& kind) {
  Tensors tensors;
  for (fs::path path; fs::exists(path = folder / (kind + "_" + std::to_string(tensors.names.size()) + ".pb"));) {
    std::ifstream in(path, std::ios::binary);
    in.exceptions(std::ios::failbit);
    std::vector<int64_t> shape;
    ONNXTensorElementDataType type{};
    std::string name, raw;
    while (in.peek() != EOF) {
      const uint64_t field = ReadVarint(in) >> 3, number = ReadVarint(in);
      if (field == 1) shape.push_back(number);
      else if (field == 2) type = ONNXTensorElementDataType(number);
      else in.read((field == 8 ? name : raw).assign(number, 0).data(), number);
    }
    auto value = Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions(), shape.data(), shape.size(), type);
    if (raw.size() != value.GetTensorSizeInBytes()) throw std::runtime_error("cannot read " + path.string());
    std::copy(raw.begin(), raw.end(), value.GetTensorMutableData<char>());
    tensors.names.push_back(name);
    tensors.values.push_back(std::move(value));
  }
  return tensors;
}

template <typename T>
bool AreClose(const T* actual, const T* expected, size_t count) {
  double largest = 0;
  for (size_t i = 0; i < count; ++i)
    if (std::isfinite(expected[i])) largest = std::max<double>(largest, std::abs(expected[i]));
  return std::equal(actual, actual + count, expected, [&](double a, double b) {
    return a == b || (std::isnan(a) && std::isnan(b)) || std::abs(a - b) <= 1e-6 + 1e-4 * largest;
  });
}

bool Agrees(const Ort::Value& actual, const Ort::Value& expected) {
  const auto ours = actual.GetTensorTypeAndShapeInfo(), theirs = expected.GetTensorTypeAndShapeInfo();
  if (ours.GetShape() != theirs.GetShape() || ours.GetElementType() != theirs.GetElementType()) return false;
  switch (ours.GetElementType()) {
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT:
      return AreClose(actual.GetTensorData<float>(), expected.GetTensorData<float>(), ours.GetElementCount());
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE:
      return AreClose(actual.GetTensorData<double>(), expected.GetTensorData<double>(), ours.GetElementCount());
    default:
      return !std::memcmp(actual.GetTensorRawData(), expected.GetTensorRawData(), actual.GetTensorSizeInBytes());
  }
}

int main(int argc, char** argv) {
  if (argc != 3) return std::cerr << "usage: replay MODEL FOLDER\n", 2;
  Ort::Env environment;
  Ort::Session session(environment, fs::path(argv[1]).c_str(), Ort::SessionOptions());
  int sets = 0, failures = 0;
  for (fs::path set; fs::exists(set = fs::path(argv[2]) / ("test_data_set_" + std::to_string(sets))); ++sets) {
    const Tensors inputs = Read(set, "input"), expected = Read(set, "output");
    const auto actual = session.Run(Ort::RunOptions(), inputs.Names().data(), inputs.values.data(),
                                    inputs.values.size(), expected.Names().data(), expected.values.size());
    for (size_t i = 0; i < actual.size(); ++i) {
      const bool agrees = Agrees(actual[i], expected.values[i]);
      failures += !agrees;
      std::cout << set.filename().string() << ' ' << expected.names[i] << (agrees ? " agrees\n" : " differs\n");
    }
  }
  return sets && !failures ? 0 : 1;
}
