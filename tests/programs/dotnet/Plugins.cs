// Loads the assembly that it is given from memory, with the PDB given next, and runs it.
using System.IO;
using System.Reflection;

var image = File.ReadAllBytes(args[0]);
var symbols = File.ReadAllBytes(args[1]);
Assembly.Load(image, symbols).EntryPoint.Invoke(null, [args[2..]]);
