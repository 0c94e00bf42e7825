const { createRequire } = require('node:module');
const { join } = require('node:path');

/** The application's own compiler, which every Nest project has. */
const ts = createRequire(join(process.cwd(), 'package.json'))('typescript');

/** A TypeScript file, with the few questions and edits that wiring needs. Each edit keeps the file's style. */
class SourceFile {
  #edits = [];

  constructor(tree, path) {
    this.tree = tree;
    this.path = path;
    this.text = tree.read(path).toString();
    this.root = ts.createSourceFile(path, this.text, ts.ScriptTarget.Latest, true);
  }

  get imports() {
    return this.root.statements.filter(ts.isImportDeclaration);
  }

  /** Every call whose callee, as written, matches. */
  calls(pattern) {
    const found = [];
    const visit = (node) => {
      if (ts.isCallExpression(node) && pattern.test(node.expression.getText())) found.push(node);
      ts.forEachChild(node, visit);
    };
    visit(this.root);
    return found;
  }

  /** The module that a name is imported from. */
  sourceOf(name) {
    const has = ({ importClause }) =>
      importClause?.namedBindings?.elements?.some((it) => it.name.text === name);
    return this.imports.find(has)?.moduleSpecifier.text;
  }

  addImport(name, source) {
    if (this.sourceOf(name)) return;
    const { imports } = this;
    const last =
      imports.findLast(({ moduleSpecifier }) => !moduleSpecifier.text.startsWith('.')) ??
      imports[0];
    const [quote] = last.moduleSpecifier.getText();
    this.addStatementAfter(last, `import { ${name} } from ${quote}${source}${quote}`);
  }

  addStatementAfter(statement, code) {
    // After any comment on its line.
    const end =
      statement.end + /^[ \t]*(\/\/[^\r\n]*)?/.exec(this.text.slice(statement.end))[0].length;
    this.#insert(
      end,
      `${this.#lineBreakFor(statement)}${code}${statement.getText().endsWith(';') ? ';' : ''}`,
    );
  }

  /** Puts `code` first in an array or object. */
  prepend(literal, code) {
    const [first] = literal.elements ?? literal.properties;
    if (!first) return this.#insert(literal.getStart() + 1, literal.elements ? code : ` ${code} `);
    const isMultiline = this.text.slice(literal.getStart(), first.getStart()).includes('\n');
    this.#insert(
      literal.getStart() + 1,
      isMultiline
        ? `${this.#lineBreakFor(first)}${code},`
        : `${literal.elements ? '' : ' '}${code},${literal.elements ? ' ' : ''}`,
    );
  }

  save() {
    const edits = this.#edits
      .splice(0)
      .reverse()
      .sort((a, b) => b.at - a.at);
    const text = edits.reduce(
      (all, { at, code }) => all.slice(0, at) + code + all.slice(at),
      this.text,
    );
    if (text !== this.text) this.tree.overwrite(this.path, text);
  }

  #insert(at, code) {
    this.#edits.push({ at, code });
  }

  #lineBreakFor(node) {
    const line = this.text.slice(this.text.lastIndexOf('\n', node.getStart()) + 1);
    return (this.text.includes('\r\n') ? '\r\n' : '\n') + /^[ \t]*/.exec(line)[0];
  }
}

module.exports = { SourceFile, ts };
