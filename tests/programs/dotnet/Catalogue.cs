// Says what .NET's own readers find in an assembly: a line for every so-manyth method, with tabs
// between its token, name, signature, size of IL, kickoff method and sequence points.
// The arguments are "self" or "core", and the stride. The types at the end are there to be listed.
using System;
using System.Collections.Generic;
using System.Collections.Immutable;
using System.IO;
using System.Linq;
using System.Reflection.Metadata;
using System.Reflection.Metadata.Ecma335;
using System.Reflection.PortableExecutable;
using System.Text.RegularExpressions;
using System.Threading.Tasks;

namespace Library.Shelves
{
    static class Catalogue
    {
        static void Main(string[] arguments)
        {
            var module = (arguments[0] == "self" ? typeof(Catalogue) : typeof(object)).Module;
            using var image = new PEReader(File.OpenRead(module.FullyQualifiedName));
            var metadata = image.GetMetadataReader();
            image.TryOpenAssociatedPortablePdb(
                module.FullyQualifiedName,
                path => File.Exists(path) ? File.OpenRead(path) : null, out var provider, out _);
            var pdb = provider?.GetMetadataReader();
            var stride = int.Parse(arguments[1]);
            foreach (var handle in metadata.MethodDefinitions.Where((_, at) => at % stride == 0))
            {
                var token = MetadataTokens.GetToken(handle);
                var method = metadata.GetMethodDefinition(handle);
                var type = module.ResolveType(MetadataTokens.GetToken(method.GetDeclaringType()));
                var rva = method.RelativeVirtualAddress;
                var debug = pdb?.GetMethodDebugInformation(handle);
                var points = debug?.GetSequencePoints().Select(point => string.Join(
                    ",", point.Offset, pdb.GetString(pdb.GetDocument(point.Document).Name),
                    point.IsHidden ? "0,0,0" : $"{point.StartLine},{point.EndLine},{point.StartColumn}"));
                var kickoff = debug?.GetStateMachineKickoffMethod() ?? default;
                Console.WriteLine(string.Join(
                    "\t", token, $"{type.FullName.Replace("\\", "")}.{metadata.GetString(method.Name)}",
                    new Speller(metadata, method).Signature(),
                    rva == 0 ? 0 : image.GetMethodBody(rva).GetILBytes().Length,
                    kickoff.IsNil ? 0 : MetadataTokens.GetToken(kickoff),
                    string.Join(";", points ?? [])));
            }
        }
    }

    class Speller(MetadataReader metadata, MethodDefinition method) : ISignatureTypeProvider<string, int>
    {
        static readonly Dictionary<string, string> Keywords = new()
        {
            ["Boolean"] = "bool", ["Int16"] = "short", ["UInt16"] = "ushort", ["Int32"] = "int",
            ["UInt32"] = "uint", ["Int64"] = "long", ["UInt64"] = "ulong", ["Single"] = "float",
            ["IntPtr"] = "nint", ["UIntPtr"] = "nuint", ["TypedReference"] = "System.TypedReference",
        };

        public string Signature() => Spell(method.DecodeSignature(this, 0));

        string Spell(MethodSignature<string> signature)
        {
            var names = Enumerable.Range(0, signature.GenericParameterCount)
                .Select(index => GetGenericMethodParameter(0, index));
            var generic = names.Any() ? $"<{string.Join(", ", names)}>" : "";
            var parameters = signature.Header.CallingConvention == SignatureCallingConvention.VarArgs
                ? signature.ParameterTypes.Add("...") : signature.ParameterTypes;
            return $"{signature.ReturnType} {generic}({string.Join(", ", parameters)})";
        }

        string Name(GenericParameterHandle handle) =>
            metadata.GetString(metadata.GetGenericParameter(handle).Name);

        string Name(StringHandle space, StringHandle name) =>
            $"{metadata.GetString(space)}.{metadata.GetString(name)}".TrimStart('.');

        public string GetPrimitiveType(PrimitiveTypeCode code) =>
            Keywords.GetValueOrDefault($"{code}", $"{code}".ToLowerInvariant());

        public string GetTypeFromDefinition(MetadataReader _, TypeDefinitionHandle handle, byte kind)
        {
            var type = metadata.GetTypeDefinition(handle);
            var outer = type.IsNested ? GetTypeFromDefinition(_, type.GetDeclaringType(), 0) + "+" : "";
            return outer + Name(type.Namespace, type.Name);
        }

        public string GetTypeFromReference(MetadataReader _, TypeReferenceHandle handle, byte kind)
        {
            var type = metadata.GetTypeReference(handle);
            var outer = type.ResolutionScope.Kind == HandleKind.TypeReference
                ? GetTypeFromReference(_, (TypeReferenceHandle)type.ResolutionScope, 0) + "+" : "";
            return outer + Name(type.Namespace, type.Name);
        }

        public string GetTypeFromSpecification(
            MetadataReader _, int context, TypeSpecificationHandle handle, byte kind) =>
            metadata.GetTypeSpecification(handle).DecodeSignature(this, 0);

        public string GetGenericInstantiation(string type, ImmutableArray<string> arguments) =>
            $"{Regex.Replace(type, @"`\d+", "")}<{string.Join(", ", arguments)}>";

        public string GetGenericTypeParameter(int _, int index) =>
            Name(metadata.GetTypeDefinition(method.GetDeclaringType()).GetGenericParameters()[index]);

        public string GetGenericMethodParameter(int _, int index) =>
            Name(method.GetGenericParameters()[index]);

        public string GetArrayType(string type, ArrayShape shape) => $"{type}[{new string(',', shape.Rank - 1)}]";
        public string GetFunctionPointerType(MethodSignature<string> called) => $"delegate* {Spell(called)}";
        public string GetModifiedType(string modifier, string type, bool required) => type;
        public string GetPinnedType(string type) => type;
        public string GetSZArrayType(string type) => $"{type}[]";
        public string GetPointerType(string type) => $"{type}*";
        public string GetByReferenceType(string type) => $"ref {type}";
    }

    abstract unsafe partial class Shelf<TBook> : IDisposable
    {
        readonly int width = 80; // initialiser

        public class Row<TMark>
        {
            public TMark[] Mark<TPen>(TBook book, TPen pen, int[,] grid, in long at) => [];
        }

        public abstract Dictionary<string, TBook>.Enumerator Browse(delegate*<byte*, void> each);
        void IDisposable.Dispose() { }
        public int Größe(int depth) => width * depth;
        public int Größe(int depth, int height) => width * depth * height;
    }

    static class Reader
    {
        static void Any(int first, __arglist) { }

        static async Task<int> Borrow(int days)
        {
            await Task.Delay(days); // awaits
            return days;
        }

        static int Count(int[] pages)
        {
            var total = Math.Max( // spread
                pages.Length, // within
                1);
            // before a statement
            total += pages.Count(page => page > 0); // with a lambda
            return total + pages.Sum(page =>
            {
                // within a lambda
                return page * 2; // of the lambda
            });
        }
    }

    static class Drawer
    {
        static int Depth { get => 1; set { } }

        static Func<int> Pull(int by)
        {
            static int Twice(int x) => 2 * x;
            int Shared() => Twice(by);
            return Shared;
        }
    }

#line 70000 "C:\src\Library\Generated.cs"
    partial class Shelf<TBook>
    {
        protected Shelf() { GC.KeepAlive(this); }
    }
}
