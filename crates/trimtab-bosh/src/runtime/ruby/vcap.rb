# frozen_string_literal: true

require 'etc'
require 'fileutils'

module Trimtab
  JOBS = '/var/vcap/jobs'

  # The user that BOSH runs processes as. Where the container is not root, or its image has no such
  # user, everything runs as the container's user.
  module Vcap
    class << self
      # The options of `spawn` that run a program as this user.
      def spawn_options(name = 'vcap')
        user = find(name)
        return {} unless user

        # `spawn` would hand on root's other groups.
        Process.initgroups(user.name, user.gid)
        { uid: user.uid, gid: user.gid }
      end

      # Makes a folder for the user to write to. What is in it keeps its owner.
      def make_folder(path)
        FileUtils.mkdir_p(path)
        user = find('vcap')
        File.lchown(user.uid, user.gid, path) if user
      end

      # Lets the user read what is in a folder.
      def share(folder)
        user = find('vcap')
        FileUtils.chown_R(nil, user.gid, folder) if user
      end

      private

      def find(name)
        user = Etc.getpwnam(name) if Process.uid.zero?
        user unless user&.uid&.zero?
      rescue ArgumentError
        nil
      end
    end
  end
end
