import { type VersioningOptions, VersioningType } from '@nestjs/common';
import type { ResponseAccess } from '../../nest/handler-metadata.js';
import type { Settings } from '../../settings.js';
import { type RouteName, routeName } from '../exchange.js';
import { type HttpRequest, patternOf } from './http-request.js';

const KEPT_HEADERS = [
  'content-disposition',
  'content-language',
  'content-location',
  'content-encoding',
  'location',
  'etag',
  'last-modified',
];
/** A cookie is for one client, the framing is for one connection, and the type has a place of its own. */
const NEVER_LISTED = ['set-cookie', 'content-length', 'transfer-encoding', 'connection', 'keep-alive', 'content-type'];

export interface RouteTraits {
  readonly access: ResponseAccess;
  readonly hasOuterInterceptors: boolean;
  /** Otherwise GET, HEAD and OPTIONS pass, as they can on an `@All()` route. */
  readonly coversReads: boolean;
  readonly versioning: VersioningOptions | undefined;
  readonly version: unknown;
}

/** What is the same for every request to one HTTP handler. */
export class HttpRoute {
  readonly keyHeader: string;
  readonly keptHeaders: ReadonlySet<string>;
  /** Empty where the version is part of the URL. */
  private readonly versions: string[];
  private last?: { method: string; pattern: string; version: string | undefined; name: RouteName };

  constructor(
    readonly settings: Settings,
    readonly traits: RouteTraits,
  ) {
    const { versioning, version = versioning?.defaultVersion } = traits;
    const extra = settings.replayHeaders
      .map((name) => name.toLowerCase())
      .filter((name) => !NEVER_LISTED.includes(name));
    this.keyHeader = settings.header.toLowerCase();
    this.keptHeaders = new Set([...KEPT_HEADERS, ...extra]);
    this.versions =
      versioning && versioning.type !== VersioningType.URI
        ? [version].flat().filter((one) => typeof one === 'string')
        : [];
  }

  nameFor(request: HttpRequest): RouteName {
    const { method } = request;
    const pattern = patternOf(request);
    const version = this.versions.length > 0 ? this.versionAskedFor(request) : undefined;
    if (this.last?.method !== method || this.last.pattern !== pattern || this.last.version !== version) {
      const label = this.settings.name ?? `${method} ${pattern}${version === undefined ? '' : ` v${version}`}`;
      this.last = { method, pattern, version, name: routeName(label) };
    }
    return this.last.name;
  }

  /** Not the handler's whole list: adding a version to it must not lose the records of the others. */
  private versionAskedFor(request: HttpRequest): string | undefined {
    const versioning = this.traits.versioning!;
    let asked: unknown;
    if (versioning.type === VersioningType.CUSTOM) asked = versioning.extractor(request);
    if (versioning.type === VersioningType.HEADER) asked = request.headers[versioning.header.toLowerCase()];
    if (versioning.type === VersioningType.MEDIA_TYPE) {
      asked = request.headers.accept?.split(/[;,]/).map((part) => part.split(versioning.key)[1]?.trim());
    }
    return ([asked].flat() as string[]).find((version) => this.versions.includes(version)) ?? this.versions[0];
  }
}
