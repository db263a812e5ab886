// Runs ./index.js without an engine or AWS, and prints the resources that it declares.
const load = require("module").createRequire(`${process.cwd()}/`);
const resources = [];

load("@pulumi/pulumi")
  .runtime.setMocks({
    newResource({ type, name, inputs }) {
      resources.push({ type: type.split(":").pop(), name, inputs });
      return { id: `id-${name}`, state: { ...inputs, latestVersion: 7 } };
    },
    call: ({ inputs }) => ({
      version: "1.33",
      vpcConfig: { clusterSecurityGroupId: "sg-cluster" },
      insecureValue: `value of ${inputs.name}`,
    }),
  })
  .then(() => load("./index.js"));

process.once("beforeExit", () => console.log(JSON.stringify(resources)));
