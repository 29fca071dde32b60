import { connect } from "ncai";

export async function protocol(address: string): Promise<string> {
  await using client = await connect(address);
  return typeof client.hello.protocol;
}
