import { Failure } from "../api/client";
import { signIn } from "../session";
import { Field, Form } from "../ui/form";
import { Heading, Problem } from "../ui/parts";

async function submit({ token = "" }: Record<string, string>): Promise<void> {
  const found = /\be2b_\w+/.exec(token)?.[0];

  if (!found) throw new Failure("invalid_argument", "a token starts with `e2b_`; copy all of it");
  if (token.includes("#ticket=")) location.hash = `ticket=${found}`;
  else await signIn(found);
}

export function SignIn({ why }: { why?: string }) {
  return (
    <main class="sign-in card">
      <img src="icon.svg" alt="" />
      <Heading title="Sign in" />
      {why && <Problem failure={new Failure("unauthenticated", why)} />}
      <p>
        On the host, run <code>cubby console</code> and open the link that it prints. With{" "}
        <code>sudo</code>, the link shows every tenant.
      </p>
      <Form action="Sign in" submit={submit}>
        <Field label="Or paste a link or a token">
          <input name="token" type="password" required autofocus />
        </Field>
      </Form>
    </main>
  );
}
