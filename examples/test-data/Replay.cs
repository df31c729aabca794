// Replays the folder of `convertor --test-data` in ONNX Runtime for .NET. This program has not been compiled or run.
// Use it as the Program.cs of `dotnet new console`, and then:
//   dotnet add package Microsoft.ML.OnnxRuntime
//   dotnet run MODEL FOLDER
using Microsoft.ML.OnnxRuntime;
using Microsoft.ML.OnnxRuntime.Tensors;

using var session = new InferenceSession(args[0]);
using var options = new RunOptions();
var verdicts = new List<bool>();
foreach (var folder in Directory.GetDirectories(args[1], "test_data_set_*"))
{
    var inputs = Read(folder, "input");
    var expected = Read(folder, "output");
    var names = expected.Keys.ToArray();
    using var actual = session.Run(options, inputs, names);
    for (var i = 0; i < names.Length; i++)
    {
        verdicts.Add(Agrees(actual[i], expected[names[i]]));
        Console.WriteLine($"{Path.GetFileName(folder)} {names[i]} {(verdicts[^1] ? "agrees" : "differs")}");
    }
    foreach (var value in inputs.Values.Concat(expected.Values)) value.Dispose();
}
return verdicts.Count > 0 && verdicts.All(agrees => agrees) ? 0 : 1;

// convertor writes four fields of ONNX's TensorProto, so no protobuf library is needed.
static Dictionary<string, OrtValue> Read(string folder, string kind)
{
    var tensors = new Dictionary<string, OrtValue>();
    foreach (var path in Directory.GetFiles(folder, $"{kind}_*.pb"))
    {
        using var reader = new BinaryReader(File.OpenRead(path));
        var (shape, type, name, raw) = (new List<long>(), TensorElementType.Float, "", Array.Empty<byte>());
        while (reader.BaseStream.Position < reader.BaseStream.Length)
        {
            switch (reader.Read7BitEncodedInt() >> 3)
            {
                case 1: shape.Add(reader.Read7BitEncodedInt64()); break;
                case 2: type = (TensorElementType)reader.Read7BitEncodedInt(); break;
                case 8: name = reader.ReadString(); break;
                case 9: raw = reader.ReadBytes(reader.Read7BitEncodedInt()); break;
                default: throw new InvalidDataException($"cannot read {path}");
            }
        }
        tensors[name] = OrtValue.CreateAllocatedTensorValue(OrtAllocator.DefaultInstance, type, shape.ToArray());
        raw.AsSpan().CopyTo(tensors[name].GetTensorMutableRawData());
    }
    return tensors;
}

static bool Agrees(OrtValue actual, OrtValue expected)
{
    var (ours, theirs) = (actual.GetTensorTypeAndShape(), expected.GetTensorTypeAndShape());
    if (!ours.Shape.SequenceEqual(theirs.Shape) || ours.ElementDataType != theirs.ElementDataType) return false;
    if (ours.ElementDataType is not (TensorElementType.Float or TensorElementType.Double))
        return actual.GetTensorMutableRawData().SequenceEqual(expected.GetTensorMutableRawData());
    double[] Numbers(OrtValue value) => ours.ElementDataType == TensorElementType.Double
        ? value.GetTensorDataAsSpan<double>().ToArray()
        : Array.ConvertAll(value.GetTensorDataAsSpan<float>().ToArray(), x => (double)x);
    var answers = Numbers(expected);
    var allowed = 1e-6 + 1e-4 * answers.Where(double.IsFinite).Select(x => Math.Abs(x)).DefaultIfEmpty().Max();
    return Numbers(actual).Zip(answers, (a, b) => a.Equals(b) || Math.Abs(a - b) <= allowed).All(close => close);
}
