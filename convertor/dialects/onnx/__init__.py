"""The `onnx` dialect: building, typing and checking its graphs, and their form as protobuf messages."""
