// Runs the oidc-provider package for the tests: node provider.mjs MODULES SETTINGS.json
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";

const [modules, file] = process.argv.slice(2);
const { default: Provider } = await import(createRequire(`${modules}/`).resolve("oidc-provider"));
const { port, keys, seconds } = JSON.parse(readFileSync(file));

const provider = new Provider(`http://127.0.0.1:${port}`, {
  jwks: { keys },
  clients: [
    {
      client_id: "sandgate",
      application_type: "native",
      token_endpoint_auth_method: "none",
      redirect_uris: ["http://127.0.0.1/callback"],
      grant_types: ["authorization_code", "refresh_token", "urn:ietf:params:oauth:grant-type:device_code"],
    },
  ],
  features: { deviceFlow: { enabled: true }, revocation: { enabled: true } },
  claims: { openid: ["sub", "groups"] },
  conformIdTokenClaims: false,
  ttl: { IdToken: seconds },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, groups: ["staff"] }) }),
});
provider.use(async (context, next) => {
  console.log(context.method, context.path);
  await next();
});
provider.listen(port, "127.0.0.1");
