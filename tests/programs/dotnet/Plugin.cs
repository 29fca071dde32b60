// Loaded late, and unloaded again, by Steered.cs.
namespace Extras;

public static class Plugin
{
    public static int Run(int x)
    {
        return x + 100; // plugin
    }
}
